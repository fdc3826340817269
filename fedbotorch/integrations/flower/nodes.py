"""Sends a request to every site and collects the replies, while nodes come and go."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from flwr.app import Message, MessageType, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedbotorch.errors import ArgumentError
from fedbotorch.integrations.flower.records import Request, logger, pack

_POLL_SECONDS = 2.0
_MAX_ATTEMPTS = 3
# Flower reports a lost message or process with these codes. A retry may succeed.
_TRANSIENT = (
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
    ErrorCode.CLIENT_APP_CRASHED,
)


class Node(NamedTuple):
    """One connection of a SuperNode. After a restart it counts as a new node."""

    id: int
    connected_at: str
    site: str | None  # The owner of its key, or None if keys are not checked.

    def __str__(self) -> str:
        return f"node {self.id}" if self.site is None else f"site {self.site}"


class NodeGroup:
    """The nodes whose keys belong to `names`, or all nodes if `keys` is None."""

    def __init__(
        self, grid: Grid, names: Collection[str], keys: Mapping[bytes, str] | None
    ) -> None:
        self._grid, self._names, self._keys = grid, set(names), keys
        self._ignored: set[int] = set()

    def send_and_receive(
        self,
        request: Callable[[str | None], Request],
        accept: Callable[[Node, RecordDict], str | None],
        hours: float,
        answered: Iterable[str] = (),
    ) -> set[str]:
        """Ask each party until it answers or fails, and return those that answered.

        Args:
            request: Builds the request for a node, from its `site`.
            accept: Processes a reply and returns its sender's name, or None to have
                the node asked again. It rejects a reply by raising an `ArgumentError`.
            hours: The time until the deadline.
            answered: The parties that need not be asked.
        """
        deadline, answered = time.monotonic() + 3600 * hours, set(answered)
        pending: dict[str, Node] = {}
        attempts: Counter[Node] = Counter()
        done: set[Node] = set()
        failed: set[Node] = set()
        while True:
            nodes = set(self._connected())
            for node, reply in self._pull(pending):
                if reply.has_error():
                    error = reply.error
                    logger.warning("No answer from %s: %.300r", node, error.reason)
                    if error.code not in _TRANSIENT or attempts[node] >= _MAX_ATTEMPTS:
                        failed.add(node)
                    continue
                try:
                    name = accept(node, reply.content)
                except ArgumentError as cause:
                    logger.warning("The answer of %s is left out: %s", node, cause)
                    failed.add(node)
                    continue
                logger.info("Heard from %s.", node)
                if name is None:
                    del attempts[node]
                else:
                    answered.add(name)
                    done.add(node)
            # A restarted node has lost its message, and Flower does not always say so.
            pending = {id_: node for id_, node in pending.items() if node in nodes}
            unanswered = {node for node in nodes - done if node.site not in answered}
            # Stop early if every party that has not answered has failed.
            n_failed = len(unanswered) if unanswered <= failed else 0
            seconds = deadline - time.monotonic()
            if seconds <= 0 or len(answered) + n_failed >= len(self._names):
                return answered
            for node in unanswered - failed - set(pending.values()):
                attempts[node] += 1
                pending |= self._push(node, request(node.site), seconds)
            time.sleep(min(_POLL_SECONDS, seconds))

    def _connected(self) -> Iterator[Node]:
        for info in self._grid.get_nodes():
            site = None if self._keys is None else self._keys.get(info.public_key)
            node = Node(info.node_id, info.last_activated_at, site)
            if self._keys is None or site in self._names:
                yield node
            elif site is None and node.id not in self._ignored:
                self._ignored.add(node.id)
                logger.warning("Ignoring %s: its key is not on the roster.", node)

    def _push(self, node: Node, request: Request, seconds: float) -> dict[str, Node]:
        """Send a request. Return the node by message id, unless sending failed."""
        # The message outlives the deadline, so that it cannot expire in transit.
        content, ttl = pack(**request.given()), seconds + 60
        message = Message(content, node.id, MessageType.TRAIN, ttl=ttl)
        if sent := {id_: node for id_ in self._grid.push_messages([message]) if id_}:
            logger.info("Asked %s.", node)
        return sent

    def _pull(self, pending: dict[str, Node]) -> Iterator[tuple[Node, Message]]:
        """Yield each reply that has arrived, and remove its request from `pending`."""
        for reply in self._grid.pull_messages(list(pending)) if pending else ():
            # Flower's own errors do not carry the node's id.
            if node := pending.pop(reply.metadata.reply_to_message_id, None):
                yield node, reply
