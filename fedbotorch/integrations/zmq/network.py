"""The file that all sites of a gossip network share."""

import os
import re

import networkx as nx

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.formats import naming, parse_toml, read_text
from fedbotorch.formats.schema import ListOf, Schema
from fedbotorch.integrations.zmq.keys import checked_key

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
    sites: dict[str, Site]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Network":
        text = read_text(path)
        with naming(path):
            document = parse_toml(text, check.MAX_FILE_BYTES)
            check.integer("version", document.get("version", 1), 1, 1)
            network = cls.read(document)
            network._check_sites()
        return network

    def graph(self) -> nx.Graph:
        """Either end may name an edge."""
        return nx.Graph({name: site.neighbours for name, site in self.sites.items()})

    def _check_sites(self) -> None:
        owners: dict[str, str] = {}
        for name, site in self.sites.items():
            parts = _ADDRESS.fullmatch(site.address)
            if not parts or not 0 < int(parts[2]) < 2**16:
                check.refuse(f"sites.{name}.address", "tcp://HOST:PORT", site.address)
            checked_key(f"sites.{name}.key", site.key)
            for neighbour in site.neighbours:
                check.one_of(f"each of sites.{name}.neighbours", neighbour, self.sites)
            for kind, value in (("key", site.key), ("address", site.address)):
                if owners.setdefault(value, name) != name:
                    raise FormatError(
                        f"{owners[value]} and {name} have the same {kind}"
                    )
