"""What all messages have in common: their header, their JSON and their files."""

import base64
import hashlib
import json
import math
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import check_format, naming, parse_json, read_text

_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Message:
    _KIND: ClassVar[str]

    round: int
    fingerprint: str | None = None

    def __post_init__(self) -> None:
        check.settle(self, round=check.integer("round", self.round, 0))
        if self.fingerprint is not None:
            check.instance("fingerprint", self.fingerprint, str)

    def to_json(self) -> str:
        """The message as one line of JSON, with its format version."""
        if self.fingerprint is None:
            raise ArgumentError(
                f"this {self._KIND} has no fingerprint; give it its federation's"
            )
        header = {"format": f"fedbotorch.{self._KIND}", "version": _VERSION}
        return json.dumps(header | self._content(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. Anything else gets a `FedBoTorchError`."""
        from fedbotorch.formats.message_schema import SCHEMAS

        with naming(f"cannot read the {cls._KIND}"):
            document = parse_json(text, check.MAX_MESSAGE_BYTES)
            check_format(document, f"fedbotorch.{cls._KIND}", _VERSION)
            del document["format"], document["version"]
            return cls._of(SCHEMAS[cls._KIND].read(document).given())

    @classmethod
    def _of(cls, content: dict[str, Any]) -> Self:
        return cls(**content)

    def _content(self) -> dict[str, Any]:
        return _plain(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and self._content() == other._content()


_Kind = TypeVar("_Kind", bound=Message)


def text_of(message: Message) -> str:
    """The content of the message's file."""
    return message.to_json() + "\n"


def digest_of(message: Message) -> str:
    """What `sha256sum` prints for the message's file."""
    return hashlib.sha256(text_of(message).encode()).hexdigest()


def read_message(path: Path, kind: type[_Kind]) -> _Kind:
    text = read_text(path, check.MAX_MESSAGE_BYTES)
    with naming(path):
        return kind.from_json(text)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    return _listed(value.tolist()) if hasattr(value, "ndim") else value


def _listed(values: list[Any]) -> list[Any]:
    """JSON has no NaN or infinity, so null stands for them."""
    if values and isinstance(values[0], list):
        return [_listed(row) for row in values]
    return [value if math.isfinite(value) else None for value in values]
