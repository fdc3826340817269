"""A site's CURVE key."""

import json
import os
import struct
from contextlib import suppress
from functools import partial

import zmq
from zmq.utils import z85

from fedbotorch import checks as check
from fedbotorch.errors import FormatError, StorageError
from fedbotorch.formats import check_format, naming, parse_json, read_text

_FORMAT, _VERSION = "fedbotorch.gossip-key", 1


def make_key(path: str | os.PathLike[str]) -> str:
    """Write a secret key that only its owner can read, and return its public key.

    A key that is already at `path` is kept.
    """
    secret = zmq.curve_keypair()[1].decode()
    private = partial(os.open, mode=0o600)
    try:
        with open(check.path("path", path), "x", opener=private) as file:
            json.dump({"format": _FORMAT, "version": _VERSION, "secret": secret}, file)
    except FileExistsError:
        pass
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None
    return read_key(path)[0]


def read_key(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The public key and the secret one."""
    text = read_text(path)
    with naming(f"{path} is not a key from `fedbotorch gossip keys`"):
        document = parse_json(text, check.MAX_FILE_BYTES)
        check_format(document, _FORMAT, _VERSION)
        secret = checked_key("its secret", document.get("secret"))
    return zmq.curve_public(secret.encode()).decode(), secret


def checked_key(name: str, key: object) -> str:
    with suppress(ValueError, KeyError, struct.error):
        if isinstance(key, str) and len(z85.decode(key)) == 32:
            return key
    # The value may be a secret, so it is not shown.
    raise FormatError(f"{name} must be the 40 characters of a CURVE key")
