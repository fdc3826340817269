"""The JSON messages of real agents, and the fingerprint of their shared settings."""

import hashlib
import json
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.formats import check_format, parse_json
from fedbotorch.formats.schema import Schema

_FORMAT, _VERSION = "fedbotorch.gossip", 1


class Fingerprint:
    """Hashes each shared setting on its own, so that a mismatch can be named."""

    def __init__(self, **settings: Any) -> None:
        self._hashes = {
            name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
            for name, value in settings.items()
        }
        self.text = "-".join(self._hashes.values())

    def differences(self, other: str) -> str:
        """Return the names of the settings in which another fingerprint differs."""
        theirs = dict(zip(self._hashes, other.split("-", 99), strict=False))
        names = [name for name, own in self._hashes.items() if theirs.get(name) != own]
        return ", ".join(names) or "fingerprint"


class Message(Schema):
    """One message to a neighbour. The policy reads its `body`."""

    format: str
    version: int
    fingerprint: str
    sender: str
    body: dict[str, Any]


def encode(fingerprint: Fingerprint, sender: str, body: dict[str, Any]) -> str:
    header = {"format": _FORMAT, "version": _VERSION, "fingerprint": fingerprint.text}
    message = header | {"sender": sender, "body": body}
    return json.dumps(message, separators=(",", ":"), allow_nan=False)


def decode(fingerprint: Fingerprint, text: str | bytes) -> Message:
    document = parse_json(text, check.MAX_MESSAGE_BYTES)
    check_format(document, _FORMAT, _VERSION)
    message = Message.read(document)
    if message.fingerprint != fingerprint.text:
        names = fingerprint.differences(message.fingerprint)
        raise FormatError(f"its sender's settings differ from this agent's in: {names}")
    return message
