"""The messages of a secure sum. Holders are always sorted by name."""

from dataclasses import dataclass, field

from fedbotorch import checks as check
from fedbotorch.messages.base import Message, Record


@dataclass(frozen=True, kw_only=True, eq=False)
class Envelope(Message):
    """A site's update, split into one encrypted share per holder. Anyone may see it.

    Attributes:
        site: The sender's name on the roster.
        round: The round, from 0.
        fingerprint: The federation's fingerprint.
    """

    _KIND = "envelope"

    site: str
    shares: tuple[bytes, ...] = field(
        repr=False, metadata={"max_length": check.MAX_HOLDERS}
    )
    signature: bytes = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Share(Record):
    """The part of an envelope that goes to one holder.

    Attributes:
        hashes: The hashes of all the envelope's shares, which `signature` covers.
    """

    site: str
    sealed: bytes
    hashes: bytes
    signature: bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class Request(Message):
    """What the server sends to one holder: its share of each envelope of a round.

    Attributes:
        holder: The recipient's name.
        round: The round, from 0.
        fingerprint: The federation's fingerprint.
    """

    _KIND = "request"

    holder: str
    shares: tuple[Share, ...] = field(
        repr=False, metadata={"max_length": check.MAX_SECURE_SITES}
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Answer(Message):
    """A holder's signed sum of its shares and its noise. Anyone may see it.

    Attributes:
        holder: The sender's name.
        round: The round, from 0.
        fingerprint: The federation's fingerprint.
    """

    _KIND = "answer"

    holder: str
    listing: bytes = field(repr=False)
    total: bytes = field(repr=False)
    signature: bytes = field(repr=False)
