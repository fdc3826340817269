"""One request to every site, while nodes come and go."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from flwr.app import Message, MessageType, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedbotorch.errors import ArgumentError
from fedbotorch.integrations.flower.wire import Request, logger

_POLL_SECONDS = 2.0
_ATTEMPTS = 3
# Flower's own reports of a lost message or process. Asking again can mend these.
_PASSING = (
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
    ErrorCode.CLIENT_APP_CRASHED,
)


class Node(NamedTuple):
    """A node in one of its connections. After a restart it is a new one to ask.

    Attributes:
        site: Whose key it has, or None where there are no keys.
    """

    id: int
    connected_at: str
    site: str | None

    def __str__(self) -> str:
        return f"node {self.id}" if self.site is None else f"site {self.site}"


class Fleet:
    """The nodes that may speak for one of `names`. Without keys, all may."""

    def __init__(
        self, grid: Grid, names: Collection[str], keys: Mapping[bytes, str] | None
    ) -> None:
        self.grid, self.size, self._names, self._keys = grid, len(names), names, keys
        self._strangers: set[int] = set()

    def connected(self) -> list[Node]:
        nodes = []
        for info in self.grid.get_nodes():
            site = None if self._keys is None else self._keys.get(info.public_key)
            if self._keys is None or site in self._names:
                nodes.append(Node(info.node_id, info.last_activated_at, site))
            elif site is None and info.node_id not in self._strangers:
                self._strangers.add(info.node_id)
                logger.warning(
                    "Node %d is ignored: its key is not on the roster.", info.node_id
                )
        return nodes


class Gathering:
    """Asks each site until it has answered or declined, or until the deadline.

    Args:
        request: What to ask of the node that has this party's key.
        accept: Takes in a reply's content and names its sender, or raises.
        answered: The sites that need not be asked.
    """

    def __init__(
        self,
        fleet: Fleet,
        request: Callable[[str | None], Request],
        accept: Callable[[Node, RecordDict], str],
        answered: Iterable[str] = (),
    ) -> None:
        self._fleet, self._request, self._accept = fleet, request, accept
        self._answered = set(answered)
        self._waiting: dict[str, Node] = {}
        self._attempts: Counter[Node] = Counter()
        self._done: set[Node] = set()
        self._declined: set[Node] = set()

    def run(self, seconds: float) -> set[str]:
        """Returns the names of all who have answered."""
        deadline = time.monotonic() + seconds
        while True:
            nodes = self._fleet.connected()
            self._collect(nodes)
            left = deadline - time.monotonic()
            if left <= 0 or len(self._answered) >= self._fleet.size:
                break
            owing = [
                node
                for node in nodes
                if node not in self._done and node.site not in self._answered
            ]
            hopeful = [node for node in owing if node not in self._declined]
            if not hopeful and len(self._answered) + len(owing) >= self._fleet.size:
                break
            self._ask(set(hopeful) - set(self._waiting.values()), left)
            time.sleep(min(_POLL_SECONDS, left))
        return self._answered

    def _ask(self, nodes: Iterable[Node], seconds: float) -> None:
        for node in nodes:
            content = self._request(node.site).content()
            # It outlives the deadline, so that it cannot expire on its way to the link.
            message = Message(content, node.id, MessageType.TRAIN, ttl=seconds + 60)
            self._attempts[node] += 1
            for message_id in filter(None, self._fleet.grid.push_messages([message])):
                self._waiting[message_id] = node
                logger.info("Asked %s.", node)

    def _collect(self, connected: list[Node]) -> None:
        if not self._waiting:
            return
        for reply in self._fleet.grid.pull_messages(list(self._waiting)):
            # Flower's own errors do not carry the node's id.
            if node := self._waiting.pop(reply.metadata.reply_to_message_id, None):
                self._take(node, reply)
        # A node that restarts has lost its message, and Flower does not always say so.
        alive = set(connected)
        self._waiting = {id_: n for id_, n in self._waiting.items() if n in alive}

    def _take(self, node: Node, reply: Message) -> None:
        if reply.has_error():
            logger.warning("No answer from %s: %.300r", node, reply.error.reason)
            if reply.error.code not in _PASSING or self._attempts[node] >= _ATTEMPTS:
                self._declined.add(node)
            return
        try:
            name = self._accept(node, reply.content)
        except ArgumentError as error:
            logger.warning("The answer of %s is left out: %s", node, error)
            self._declined.add(node)
        else:
            logger.info("Heard from %s.", node)
            self._answered.add(name)
            self._done.add(node)
