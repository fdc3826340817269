"""The base class of the messages, and their conversion to and from JSON.

A message's dataclass is its only schema. The types of its fields say how each value is
checked, written and read. Errors show the type of a wrong value, not its numbers.
"""

import base64
import hashlib
import json
import math
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, get_args, get_origin

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.formats import check_format, parse_json, prefix_errors, read_text
from fedbotorch.formats.documents import keywords_for

_VERSION = 1
# JSON has no NaN or infinity, so null stands for them.
_NUMBER_TYPES = {int, float, type(None)}
# These are left out when empty, so that the first release can read the broadcast.
_OPTIONAL = ("answers", "voters")


class Record:
    """A dataclass that checks its strings, bytes, tuples and tensors when it is made.

    A tensor's field gives its "shape" as metadata, and a tuple's its "max_length".
    """

    def __post_init__(self) -> None:
        record: Any = type(self)
        for name, (kind, shape, limit) in _schema(record).items():
            value = getattr(self, name)
            if kind is str or kind is bytes:
                check.secret(name, value, kind)
            elif limit:
                check.assign(self, **{name: each_of(name, value, get_args(kind)[0])})
            elif shape:
                if not hasattr(value, "detach") or value.ndim != len(shape):
                    found = getattr(value, "shape", type(value))
                    check.refuse(name, f"a tensor of shape {' x '.join(shape)}", found)
                check.assign(self, **{name: value.detach().double()})


@dataclass(frozen=True, kw_only=True, eq=False)
class Message(Record):
    _KIND: ClassVar[str]

    round: int
    fingerprint: str | None = None

    def __post_init__(self) -> None:
        check.assign(self, round=check.integer("round", self.round, 0))
        if self.fingerprint is not None:
            check.secret("fingerprint", self.fingerprint, str)
        super().__post_init__()

    def to_json(self) -> str:
        """Return the message as one line of JSON, with its format version."""
        if self.fingerprint is None:
            raise ArgumentError(
                f"this {self._KIND} has no fingerprint; pass federation.fingerprint"
            )
        header = {"format": f"fedbotorch.{self._KIND}", "version": _VERSION}
        return json.dumps(header | _encode(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. Anything else raises a `FedBoTorchError`."""
        with prefix_errors(f"cannot read the {cls._KIND}"):
            document = parse_json(text, check.MAX_MESSAGE_BYTES)
            # A ballot is an update too.
            kinds = {f"fedbotorch.{k._KIND}": k for k in (*cls.__subclasses__(), cls)}
            kind = kinds.get(str(document.get("format")), cls)
            check_format(document, f"fedbotorch.{kind._KIND}", _VERSION)
            del document["format"], document["version"]
            return _decode_record(kind, document)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and _encode(self) == _encode(other)


_Kind = TypeVar("_Kind", bound=Message)


def text_of(message: Message) -> str:
    """Return the content of the message's file."""
    return message.to_json() + "\n"


def digest_of(message: Message) -> str:
    """Return the hash that `sha256sum` prints for the message's file."""
    return hashlib.sha256(text_of(message).encode()).hexdigest()


def read_message(path: Path, kind: type[_Kind]) -> _Kind:
    text = read_text(path, check.MAX_MESSAGE_BYTES)
    with prefix_errors(path):
        return kind.from_json(text)


def each_of(name: str, items: object, kind: type) -> tuple[Any, ...]:
    """Return `items` as a tuple, after checking that each is a `kind`."""
    label, listed = f"each of {name}", check.ordered(name, items)
    return tuple(check.secret(label, item, kind) for item in listed)


@cache
def _schema(kind: Any) -> dict[str, tuple[Any, Any, Any]]:
    """Return the type, the shape and the greatest length of each field."""
    return {
        f.name: (f.type, f.metadata.get("shape"), f.metadata.get("max_length"))
        for f in fields(kind)
        if f.init
    }


def _encode(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, tuple) or getattr(value, "ndim", 0) > 1:
        return list(map(_encode, value))
    if hasattr(value, "ndim"):
        return [number if math.isfinite(number) else None for number in value.tolist()]
    if not is_dataclass(value):
        return None if value == math.inf else value
    names = (each.name for each in fields(value) if each.init)
    table = {name: _encode(getattr(value, name)) for name in names}
    return {name: item for name, item in table.items() if item or name not in _OPTIONAL}


def _decode_record(record: Any, table: Any) -> Any:
    schema = _schema(record)
    # A request holds thousands of tables, so complete ones skip the slow check of keys.
    is_complete = isinstance(table, dict) and table.keys() == schema.keys()
    if not is_complete or None in table.values():
        table = keywords_for(record, table)
        if "fingerprint" in schema and "fingerprint" not in table:
            raise FormatError("fingerprint must be given, as a string")
    for name, value in table.items():
        table[name] = _decode(name, value, *schema[name])
    return record(**table)


def _decode(name: str, value: Any, kind: Any, shape: Any = (), limit: int = 0) -> Any:
    if kind is bytes:
        # Only one spelling is accepted, so that no change to a message goes unnoticed.
        try:
            if base64.b64encode(content := base64.b64decode(value)).decode() == value:
                return content
        except (TypeError, ValueError):
            pass
        raise FormatError(f"{name} is not plain base64")
    if shape:
        return _decode_tensor(name, value, len(shape))
    if limit:
        count = len(check.secret(name, value, list))
        check.integer(f"the number of {name}", count, high=limit)
        item = get_args(kind)[0]
        return [_decode(f"{name}[{i}]", each, item) for i, each in enumerate(value)]
    if kind is not str and is_dataclass(kind):
        with prefix_errors(name):
            return _decode_record(kind, value)
    if kind is float or get_origin(kind) is list:
        # The record checks these itself.
        return value
    return check.secret(name, value, int if kind is int else str)


def _decode_tensor(name: str, values: Any, ndim: int) -> Any:
    import numpy as np
    import torch

    check.secret(name, values, list)
    for index, row in enumerate([values] if ndim == 1 else values):
        label = name if ndim == 1 else f"{name}[{index}]"
        if not _NUMBER_TYPES.issuperset(map(type, check.secret(label, row, list))):
            at = next(i for i, v in enumerate(row) if type(v) not in _NUMBER_TYPES)
            check.refuse(f"{label}[{at}]", "a valid number", type(row[at]))
    try:
        return torch.from_numpy(np.array(values, dtype=np.float64))
    except ValueError:
        raise FormatError("its vectors differ in length") from None
    except OverflowError:
        raise FormatError(f"{name} holds an integer too large for a float") from None
