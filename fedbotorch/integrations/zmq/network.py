"""The files of a gossip network: the one that all sites share, and each site's key."""

import json
import os
import re
import struct
from contextlib import suppress

import networkx as nx
import zmq
from zmq.utils import z85

from fedbotorch import checks as check
from fedbotorch.errors import FormatError, StorageError
from fedbotorch.formats import (
    check_format,
    check_secret,
    parse_json,
    parse_toml,
    prefix_errors,
    read_text,
    writing,
)
from fedbotorch.formats.schema import ListOf, Schema

_KEY_FORMAT, _KEY_VERSION = "fedbotorch.gossip-key", 1
_ADDRESS = re.compile(r"tcp://([\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", re.ASCII)


class Site(Schema):
    address: str
    key: str
    neighbours: ListOf[str] = []  # noqa: RUF012


class Network(Schema):
    version: int = 1
    name: str = ""
    arms: ListOf[str]
    horizon: int
    epsilon: float
    policy: str = "elimination"
    timeout: int | None = None
    lead: int | None = None
    sites: dict[str, Site]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Network":
        text = read_text(path)
        with prefix_errors(path):
            document = parse_toml(text, check.MAX_FILE_BYTES)
            check.integer("version", document.get("version", 1), 1, 1)
            network = cls.read(document)
            network._check_sites()
        return network

    def graph(self) -> nx.Graph:
        """Return the gossip graph. Either end of an edge may list the other."""
        return nx.Graph({name: site.neighbours for name, site in self.sites.items()})

    def _check_sites(self) -> None:
        owners: dict[str, str] = {}
        for name, site in self.sites.items():
            parts = _ADDRESS.fullmatch(site.address)
            if not parts or not 0 < int(parts[2]) < 2**16:
                check.refuse(f"sites.{name}.address", "tcp://HOST:PORT", site.address)
            _checked_key(f"sites.{name}.key", site.key)
            for neighbour in site.neighbours:
                check.one_of(f"each of sites.{name}.neighbours", neighbour, self.sites)
            for kind, value in (("key", site.key), ("address", site.address)):
                if (owner := owners.setdefault(value, name)) != name:
                    raise FormatError(f"{owner} and {name} have the same {kind}")


def make_key(path: str | os.PathLike[str]) -> str:
    """Write a secret key that only its owner can read, and return its public key.

    A key that is already at `path` is kept.
    """
    secret = zmq.curve_keypair()[1].decode()
    document = {"format": _KEY_FORMAT, "version": _KEY_VERSION, "secret": secret}
    try:
        with writing.creating(check.path("path", path)) as draft:
            if draft:
                draft.write_text(json.dumps(document), "utf-8")
    except OSError as error:
        raise StorageError(f"cannot write {path}: {writing.cause(error)}") from None
    return read_key(path)[0]


def read_key(path: str | os.PathLike[str]) -> tuple[str, str]:
    """Return the public key and the secret key."""
    text = read_text(path)
    with prefix_errors(f"{path} is not a key from `fedbotorch gossip keys`"):
        document = parse_json(text, check.MAX_FILE_BYTES)
        check_format(document, _KEY_FORMAT, _KEY_VERSION)
        secret = _checked_key("its secret", document.get("secret"))
    check_secret(path)
    return zmq.curve_public(secret.encode()).decode(), secret


def _checked_key(name: str, key: object) -> str:
    with suppress(ValueError, KeyError, struct.error):
        if isinstance(key, str) and len(z85.decode(key)) == 32:
            return key
    # The value may be a secret, so it is not shown.
    raise FormatError(f"{name} must be the 40 characters of a CURVE key")
