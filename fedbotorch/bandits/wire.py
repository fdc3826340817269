"""Agents' messages: JSON, never pickle."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.formats import check_format, parse_json
from fedbotorch.formats.schema import Schema

_FORMAT, _VERSION = "fedbotorch.gossip", 1

Count = Annotated[int, Field(ge=0, le=2**53)]


class _Envelope(Schema):
    format: str
    version: int
    fingerprint: str
    sender: str
    body: dict[str, Any]


class Agreement:
    """The settings that agents share. Each has its own part of the fingerprint."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._parts = {
            name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
            for name, value in settings.items()
        }
        self.fingerprint = "-".join(self._parts.values())

    def differences(self, fingerprint: str) -> str:
        """The names of the settings that `fingerprint` does not share."""
        theirs = dict(zip(self._parts, fingerprint.split("-", 99), strict=False))
        names = [name for name, part in self._parts.items() if theirs.get(name) != part]
        return ", ".join(names) or "fingerprint"

    def seal(self, sender: str, body: dict[str, Any]) -> str:
        envelope = {
            "format": _FORMAT,
            "version": _VERSION,
            "fingerprint": self.fingerprint,
            "sender": sender,
            "body": body,
        }
        return json.dumps(envelope, separators=(",", ":"), allow_nan=False)

    def open(self, message: str | bytes) -> tuple[str, dict[str, Any]]:
        """The sender and the body."""
        document = parse_json(message, check.MAX_MESSAGE_BYTES)
        check_format(document, _FORMAT, _VERSION)
        envelope = _Envelope.read(document)
        if envelope.fingerprint != self.fingerprint:
            raise FormatError(
                "its sender's settings differ from this agent's in: "
                + self.differences(envelope.fingerprint)
            )
        return envelope.sender, envelope.body


def sized(name: str, values: list[Any], size: int) -> None:
    if len(values) != size:
        raise FormatError(f"{name} must have {size} entries, got {len(values)}")
