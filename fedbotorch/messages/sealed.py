"""The messages of a secure sum. Holders are always in the order of their names."""

from dataclasses import dataclass, field
from typing import Any, Self

from fedbotorch import checks as check
from fedbotorch.messages.base import Message


@dataclass(frozen=True, kw_only=True, eq=False)
class Envelope(Message):
    """A site's update for a round, split and sealed. Anyone may see it.

    Attributes:
        site: The sender's name on the roster.
        round: The round, from 0.
        fingerprint: Its federation's.
    """

    _KIND = "envelope"

    site: str
    shares: tuple[bytes, ...] = field(repr=False)
    signature: bytes = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_kinds(self, site=str, signature=bytes)
        check.settle(self, shares=each_of("shares", self.shares, bytes))


@dataclass(frozen=True, kw_only=True)
class Share:
    """What one holder gets of an envelope.

    Attributes:
        hashes: Those of all the envelope's shares, which `signature` covers.
    """

    site: str
    sealed: bytes
    hashes: bytes
    signature: bytes

    def __post_init__(self) -> None:
        _check_kinds(self, site=str, sealed=bytes, hashes=bytes, signature=bytes)


@dataclass(frozen=True, kw_only=True, eq=False)
class Request(Message):
    """What the server sends to one holder: its share of each envelope of a round.

    Attributes:
        holder: Whom it is for.
        round: The round, from 0.
        fingerprint: Its federation's.
    """

    _KIND = "request"

    holder: str
    shares: tuple[Share, ...] = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_kinds(self, holder=str)
        check.settle(self, shares=each_of("shares", self.shares, Share))

    @classmethod
    def _of(cls, content: dict[str, Any]) -> Self:
        shares = tuple(Share(**each.given()) for each in content.pop("shares"))
        return cls(shares=shares, **content)


@dataclass(frozen=True, kw_only=True, eq=False)
class Answer(Message):
    """A holder's signed sum of its shares and its noise. Anyone may see it.

    Attributes:
        holder: The sender's name.
        round: The round, from 0.
        fingerprint: Its federation's.
    """

    _KIND = "answer"

    holder: str
    listing: bytes = field(repr=False)
    total: bytes = field(repr=False)
    signature: bytes = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_kinds(self, holder=str, listing=bytes, total=bytes, signature=bytes)


def each_of(name: str, items: object, kind: type) -> tuple[Any, ...]:
    listed = check.ordered(name, items)
    return tuple(check.secret(f"each of {name}", item, kind) for item in listed)


def _check_kinds(message: object, **kinds: type) -> None:
    for name, kind in kinds.items():
        check.instance(name, getattr(message, name), kind)
