"""The keys of the messages between sites and the server."""

from fedbotorch.formats.schema import ListOf, Schema

# JSON has no NaN or infinity, so null stands for them.
_Vector = ListOf[float | None]


class _Message(Schema):
    format: str
    version: int
    fingerprint: str
    round: int


class _Update(_Message):
    site: str
    vector: _Vector


class _Broadcast(_Message):
    vectors: ListOf[_Vector]


SCHEMAS: dict[str, type[Schema]] = {"update": _Update, "broadcast": _Broadcast}
