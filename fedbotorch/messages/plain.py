"""The messages whose numbers can be read: updates and broadcasts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.messages.base import Message
from fedbotorch.messages.sealed import Answer, each_of

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Update(Message):
    """What a site sends to the server for a round. No noise protects it yet.

    Attributes:
        site: The sender's name on the roster.
        round: The round, from 0.
        vector: The site's summary, `M` in float64.
        fingerprint: Its federation's. JSON needs it.

    Examples:
        >>> update = fb.Update(site="a", round=0, vector=torch.ones(3), fingerprint="f")
        >>> fb.Update.from_json(update.to_json()) == update
        True
    """

    _KIND = "update"

    site: str
    vector: Tensor = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check.instance("site", self.site, str)
        check.settle(self, vector=_numbers("vector", self.vector, ndim=1))

    @classmethod
    def _of(cls, content: dict[str, Any]) -> Self:
        return cls(vector=_tensor(content.pop("vector")), **content)


@dataclass(frozen=True, kw_only=True, eq=False)
class Broadcast(Message):
    """What the server sends to every site after a round.

    Attributes:
        round: The round, from 0.
        vectors: The released aggregates, `P x M` in float64.
        answers: In a secure sum the holders' signed answers, whose sum it is.
        fingerprint: Its federation's. JSON needs it.

    Examples:
        >>> broadcast = fb.Broadcast(round=0, vectors=torch.ones(1, 3), fingerprint="f")
        >>> fb.Broadcast.from_json(broadcast.to_json()).vectors.shape
        torch.Size([1, 3])
    """

    _KIND = "broadcast"

    vectors: Tensor
    answers: tuple[Answer, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check.settle(self, vectors=_numbers("vectors", self.vectors, ndim=2))
        check.settle(self, answers=each_of("answers", self.answers, Answer))

    @classmethod
    def _of(cls, content: dict[str, Any]) -> Self:
        answers = tuple(Answer(**each.given()) for each in content.pop("answers", ()))
        return cls(vectors=_tensor(content.pop("vectors")), answers=answers, **content)

    def _content(self) -> dict[str, Any]:
        """One with no answers stays readable by the first release."""
        return {k: v for k, v in super()._content().items() if k != "answers" or v}


class SimulatedBroadcast(Broadcast):
    """A simulation's of a secure sum, which no holder has answered for."""


def _numbers(name: str, values: Any, ndim: int) -> Tensor:
    if not hasattr(values, "detach") or values.ndim != ndim:
        shape = "M" if ndim == 1 else "P x M"
        check.refuse(
            name, f"a tensor of shape {shape}", getattr(values, "shape", type(values))
        )
    return values.detach().double()


def _tensor(values: list[Any]) -> Tensor:
    import numpy as np
    import torch

    try:
        return torch.from_numpy(np.array(values, dtype=np.float64))
    except ValueError:
        raise ArgumentError("its vectors differ in length") from None
