"""Flower's real apps and messages, with a scripted network and clock in between."""

import tomllib
from dataclasses import dataclass, field
from types import SimpleNamespace

from flwr.app import Context, Message, RecordDict
from flwr.cli.supernode.register import try_load_public_key
from flwr.proto.node_pb2 import NodeInfo

import fedbotorch as fb
from fedbotorch.integrations.flower import client_app, server_app
from fedbotorch.integrations.flower.config import write_app
from fedbotorch.integrations.flower.keys import write_node_key
from tests.integrations.flower.helpers import SEED, SITES, agree

HOUR = 3600


@dataclass
class Node:
    """`script` maps the number of a request to a function of it that replaces the app.

    If that returns None, no reply ever comes.
    """

    id: int
    key: bytes
    config: dict
    online: bool = True
    connection: int = 0
    script: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    replies: list = field(default_factory=list)

    def app(self, message, run_config=None):
        context = Context(1, self.id, self.config, RecordDict(), run_config or {})
        return client_app(message, context)


class Network:
    """It is the server app's `grid`, and its `time`."""

    def __init__(self, root, federation):
        self.root, self.federation = root, federation
        self.operator = root / "operator"
        agree(federation, self.operator)
        write_app(self.operator, self.operator / "federation.json")
        app = tomllib.loads((self.operator / "pyproject.toml").read_text())
        self.config = app["tool"]["flwr"]["app"]["config"] | {"insecure-seed": SEED}
        self.now, self.events, self.nodes, self._replies = 0.0, {}, {}, {}
        for site in SITES:
            public = self.add_node(site, site)
            public.rename(self.operator / "keys" / f"{site}.pub")

    def add_node(self, name, site):
        agree(self.federation, folder := self.root / name)
        public = write_node_key(folder / "key")
        config = {
            "site": site,
            "federation": str(folder / "federation.json"),
            "storage": str(folder / "site.db"),
            "train": f"training:{site}",
        }
        key = try_load_public_key(public)
        self.nodes[name] = Node(10 + len(self.nodes), key, config)
        return public

    def run(self, **overrides):
        self.config |= {k.replace("_", "-"): v for k, v in overrides.items()}
        server_app(self, Context(1, 1, {}, RecordDict(), self.config))

    @property
    def server(self):
        return fb.Server(self.federation, storage=self.operator / "server.db")

    def tuner(self, site):
        return fb.Tuner(self.federation, site, storage=self.root / site / "site.db")

    @property
    def time(self):
        return SimpleNamespace(monotonic=lambda: self.now, sleep=self._sleep)

    def _sleep(self, _):
        self.now += HOUR
        self.events.get(self.now / HOUR, lambda: None)()

    def get_nodes(self):
        return [
            NodeInfo(
                node_id=n.id, public_key=n.key, last_activated_at=str(n.connection)
            )
            for n in self.nodes.values()
            if n.online
        ]

    def push_messages(self, messages: list[Message]):
        for message in messages:
            message.metadata.__dict__["_message_id"] = message.object_id
            target = message.metadata.dst_node_id
            (node,) = (node for node in self.nodes.values() if node.id == target)
            scripted = node.script.get(len(node.requests))
            node.requests.append(message)
            if (
                reply := scripted(message)
                if scripted
                else node.app(message, self.config)
            ):
                node.replies.append(reply)
                self._replies[message.metadata.message_id] = reply
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, ids):
        return [self._replies.pop(id_) for id_ in ids if id_ in self._replies]
