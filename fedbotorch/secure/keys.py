"""A party's keys: Ed25519 to sign, and X25519 to be sealed to with HPKE (RFC 9180)."""

import base64
import hashlib
import json
import logging
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import (
    Ed25519PrivateKey,
    Ed25519PublicKey,
)
from cryptography.hazmat.primitives.asymmetric.x25519 import (
    X25519PrivateKey,
    X25519PublicKey,
)

from fedbotorch import checks as check
from fedbotorch import pickles
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.formats import (
    check_format,
    check_secret,
    parse_json,
    prefix_errors,
    read_text,
    writing,
)
from fedbotorch.formats.folders import data_path
from fedbotorch.formats.store import Database, fact, set_facts

logger = logging.getLogger("fedbotorch.secure")

_FORMAT, _VERSION = "fedbotorch.key", 1
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
# What sealing adds to a share: an encapsulated key and a tag.
OVERHEAD = 32 + 16
_PREFIX = "fbk1:"
# 64 bytes, in the one spelling that base64 has for them.
_PUBLIC = re.compile(rf"{_PREFIX}[\w-]{{85}}[AQgw]", re.ASCII)
_SECRET = re.compile("[0-9a-f]{128}")
_MAX_FILE_BYTES = 10**6
_HAS_STORE = "has_holder_store"


class Key:
    """A site's or a holder's secret key. Make one with `generate` or `load`.

    A store remembers the path of its key's file, and never the secret. If the file
    moves, give it again, as `key=` or with `site init --key` or `holder init --key`.

    Attributes:
        public: The text to list in a `SecureSum`.
        path: The file that it was last saved to or loaded from, or None.

    Examples:
        >>> key = fb.secure.Key.generate()
        >>> key.public[:5], len(key.public)
        ('fbk1:', 91)
    """

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._signing = Ed25519PrivateKey.from_private_bytes(secret[:32])
        self._opening = X25519PrivateKey.from_private_bytes(secret[32:])
        halves = (
            k.public_key().public_bytes_raw() for k in (self._signing, self._opening)
        )
        self.public = _PREFIX + base64.urlsafe_b64encode(b"".join(halves)).decode()[:-2]
        self.path: Path | None = None
        self._is_marked = False

    @classmethod
    def generate(cls) -> Self:
        """Make a new key from the operating system's entropy."""
        return cls(secrets.token_bytes(64))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. A file that others can read is refused."""
        if not (path := check.path("path", path)).exists():
            raise FormatError(
                f"there is no key at {path}. Give its new place, or restore it from a "
                "backup. A lost key cannot be made again: the others must then agree "
                "on a new federation, which lists a new one"
            )
        text = read_text(path, _MAX_FILE_BYTES)
        with prefix_errors(f"{path} is not a secret key from `fedbotorch keys`"):
            if text.startswith(_PREFIX):
                raise FormatError("it is the public one")
            document = parse_json(text, _MAX_FILE_BYTES)
            check_format(document, _FORMAT, _VERSION)
            if not _SECRET.fullmatch(secret := str(document.get("secret"))):
                raise FormatError("its secret is damaged")
        check_secret(path)
        key = cls(bytes.fromhex(secret))
        key.path, key._is_marked = path.resolve(), bool(document.get(_HAS_STORE))
        return key

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that only its owner can read. No other file is replaced."""
        path = check.path("path", path)
        held = path.read_bytes() if path.is_file() else None
        if held not in (None, self._text(False).encode(), self._text(True).encode()):
            raise ArgumentError(f"{path} exists, and a key replaces no file")
        has_store = has_had_store(self) or held == self._text(True).encode()
        writing.write(path, self._text(has_store), force=True, secret=True)
        self.path = path.resolve()

    def _text(self, has_store: bool) -> str:
        header = {"format": _FORMAT, "version": _VERSION}
        mark = {_HAS_STORE: True} if has_store else {}
        return json.dumps(header | {"secret": self._secret.hex()} | mark) + "\n"

    def sign(self, statement: bytes) -> bytes:
        return self._signing.sign(statement)

    def open(self, sealed: bytes, info: bytes) -> bytes | None:
        """Decrypt what was sealed to this key with this `info`, or return None."""
        try:
            return _SUITE.decrypt(sealed, self._opening, info)
        except (InvalidTag, ValueError):
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the file, so that the secret is not written anywhere else."""
        if self.path is None:
            raise ArgumentError("save a Key to a file before you copy or pickle it")
        return pickles.as_call("secure.Key.load", str(self.path))

    def __repr__(self) -> str:
        return f"<Key: {self.public[:17]}...>"


def checked_public(label: str, public: object) -> str:
    if not isinstance(public, str) or not _PUBLIC.fullmatch(public := public.strip()):
        # The value may be a secret, so it is not shown.
        raise ArgumentError(
            f"{label} must be a key's `public`: {_PREFIX!r} and 86 more characters"
        )
    return public


def fingerprint(public: str) -> str:
    """Return the start of what `sha256sum` prints for the key's `.pub` file."""
    return hashlib.sha256(f"{public}\n".encode()).hexdigest()[:20]


def halves(public: str) -> tuple[bytes, bytes]:
    """Split a public key into the one that checks signatures and the one to seal to."""
    both = base64.urlsafe_b64decode(public.removeprefix(_PREFIX) + "==")
    return both[:32], both[32:]


def has_signed(public: str, statement: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(halves(public)[0]).verify(
            signature, statement
        )
    except InvalidSignature:
        return False
    return True


def sealed_to(public: str, content: bytes, info: bytes) -> bytes:
    """Encrypt to a public key. One that no secret key can have is a ValueError."""
    return _SUITE.encrypt(
        content, X25519PublicKey.from_public_bytes(halves(public)[1]), info
    )


def record_of(key: Key) -> Path:
    """Return the file in the user's data folder that has a holder's answers."""
    return data_path("holders") / f"{fingerprint(key.public)}.db"


def has_had_store(key: Key) -> bool:
    """Tell whether the key's file or the data folder knows of a holder's store."""
    saved = _in_file(key) or key
    return key._is_marked or saved._is_marked or os.path.exists(record_of(key))


def mark_store(key: Key) -> None:
    """Mark in the key's file, unless it is read-only, that it has a holder's store.

    The mark goes wherever the file is copied, and earlier releases ignore it.
    """
    saved = _in_file(key)
    if saved and key.path and not saved._is_marked and _may_replace(key.path):
        # A container may mount the file by itself, and then none can replace it.
        with suppress(ArgumentError):
            writing.write(key.path, key._text(True), force=True, secret=True)


def _in_file(key: Key) -> Key | None:
    with suppress(FormatError):
        if key.path and (saved := Key.load(key.path)).public == key.public:
            return saved
    return None


def _may_replace(path: Path) -> bool:
    # Root could write another user's key, but would then own it.
    is_own = os.name != "posix" or path.stat().st_uid == os.geteuid()
    return is_own and all(os.access(each, os.W_OK) for each in (path, path.parent))


def remember_key(db: Database, key: Key) -> None:
    """Record the key's file in a store, and never the secret."""
    if key.path is not None and fact(db, "key") != str(key.path):
        set_facts(db, key=str(key.path))


def remembered_key(db: Database) -> Key | None:
    path = fact(db, "key")
    return None if path is None else Key.load(path)
