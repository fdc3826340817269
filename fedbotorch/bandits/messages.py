"""The JSON messages of real agents, and the fingerprint of their shared settings."""

import hashlib
import json
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.formats import check_format, parse_json
from fedbotorch.formats.schema import Schema

_FORMAT = "fedbotorch.gossip"
# Version 2 has the same fields, and other rules of elimination. UCB policies send 1.
VERSION = 2


class Fingerprint:
    """Hashes each shared setting on its own, so that a mismatch can be named.

    Attributes:
        version: The version of the campaign's messages.
    """

    def __init__(self, version: int, **settings: Any) -> None:
        self.version = version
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
    header = {"format": _FORMAT, "version": fingerprint.version}
    message = header | {"fingerprint": fingerprint.text, "sender": sender, "body": body}
    return json.dumps(message, separators=(",", ":"), allow_nan=False)


def decode(text: str | bytes) -> Message:
    document = parse_json(text, check.MAX_MESSAGE_BYTES)
    check_format(document, _FORMAT, VERSION)
    return Message.read(document)


def check_campaign(fingerprint: Fingerprint, message: Message) -> None:
    """Refuse a message from an agent with other settings or other rules."""
    is_same_version = message.version == fingerprint.version
    if is_same_version and message.fingerprint == fingerprint.text:
        return
    names = fingerprint.differences(message.fingerprint)
    # The fingerprints of two versions differ at least in their epochs.
    if is_same_version or not names.startswith("epochs"):
        raise FormatError(f"its sender's settings differ from this agent's in: {names}")
    raise FormatError(
        f"its sender follows the rules of version {message.version}, and this agent "
        f"those of version {fingerprint.version}. A site takes up the earlier rules if "
        "it hears of them before its first pull. One that has pulled under the later "
        "rules must start again with new storage and new rewards, and wait for that"
    )
