"""The keys of the messages between the parties, after their format and version."""

import base64
from typing import Annotated

from pydantic import AfterValidator, Field

from fedbotorch import checks as check
from fedbotorch.formats.schema import ListOf, Schema


def _decoded(text: str) -> bytes:
    """Only one spelling is taken, so that no change to a message goes unnoticed."""
    if base64.b64encode(content := base64.b64decode(text)).decode() != text:
        raise ValueError("it is not plain base64")
    return content


# JSON has no NaN or infinity, so null stands for them.
_Vector = ListOf[float | None]
_Bytes = Annotated[str, AfterValidator(_decoded)]


class _Message(Schema):
    fingerprint: str
    round: int


class _Update(_Message):
    is_secret = True
    site: str
    vector: _Vector


class _Envelope(_Message):
    site: str
    shares: ListOf[_Bytes] = Field(max_length=check.MAX_HOLDERS)
    signature: _Bytes


class _Share(Schema):
    site: str
    sealed: _Bytes
    hashes: _Bytes
    signature: _Bytes


class _Request(_Message):
    holder: str
    shares: ListOf[_Share] = Field(max_length=check.MAX_SECURE_SITES)


class _Answer(_Message):
    holder: str
    listing: _Bytes
    total: _Bytes
    signature: _Bytes


class _Broadcast(_Message):
    vectors: ListOf[_Vector]
    answers: ListOf[_Answer] | None = Field(None, max_length=check.MAX_HOLDERS)


SCHEMAS: dict[str, type[Schema]] = {
    "update": _Update,
    "broadcast": _Broadcast,
    "envelope": _Envelope,
    "request": _Request,
    "answer": _Answer,
}
