"""The unencrypted messages: updates and broadcasts."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fedbotorch import checks as check
from fedbotorch import pickles
from fedbotorch.messages.base import Message, Record
from fedbotorch.messages.sealed import Answer

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Update(Message):
    """What a site sends for a round. Unless it is a `Ballot`, no noise protects it.

    Attributes:
        site: The sender's name on the roster.
        round: The round, from 0.
        vector: The site's summary, `M` in float64.
        fingerprint: The federation's fingerprint. `to_json` needs it.

    Examples:
        >>> update = fb.Update(site="a", round=0, vector=torch.ones(3), fingerprint="f")
        >>> fb.Update.from_json(update.to_json()) == update
        True
    """

    _KIND = "update"

    site: str
    vector: "Tensor" = field(repr=False, metadata={"shape": ["M"]})


@dataclass(frozen=True, kw_only=True)
class Voter(Record):
    """A site whose ballot is in a broadcast, with that ballot's signature."""

    site: str
    signature: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Broadcast(Message):
    """What the server sends to every site after a round.

    Attributes:
        round: The round, from 0.
        vectors: The released aggregates, `P x M` in float64. With ballots, it is the
            voters' choices, `1 x n`.
        voters: With ballots, the `n` sites that have voted so far.
        answers: In a secure sum, the holders' signed answers, which sum to `vectors`.
        fingerprint: The federation's fingerprint. `to_json` needs it.

    Examples:
        >>> broadcast = fb.Broadcast(round=0, vectors=torch.ones(1, 3), fingerprint="f")
        >>> fb.Broadcast.from_json(broadcast.to_json()).vectors.shape
        torch.Size([1, 3])
    """

    _KIND = "broadcast"

    vectors: "Tensor" = field(metadata={"shape": ["P", "M"]})
    answers: tuple[Answer, ...] = field(
        default=(), repr=False, metadata={"max_length": check.MAX_HOLDERS}
    )
    voters: tuple[Voter, ...] = field(
        default=(), repr=False, metadata={"max_length": check.MAX_SITES}
    )
    _NAME = "Broadcast"

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.fingerprint is None:
            return super().__reduce_ex__(protocol)
        return pickles.as_call(f"{self._NAME}.from_json", self.to_json())


class SimulatedBroadcast(Broadcast):
    """A broadcast from a simulation, which has nobody's key to sign with."""

    _NAME = "messages.SimulatedBroadcast"
