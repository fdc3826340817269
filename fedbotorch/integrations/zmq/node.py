"""An `Agent` that gossips in the background."""

import logging
import math
import os
import threading
import time
from contextlib import ExitStack, suppress
from typing import Self

import zmq
from zmq.auth.thread import ThreadAuthenticator

from fedbotorch import checks as check
from fedbotorch.bandits import Agent
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import naming
from fedbotorch.integrations.zmq.keys import read_key
from fedbotorch.integrations.zmq.network import Network

_log = logging.getLogger("fedbotorch.gossip")
# ZeroMQ gives up on a peer that refused its key, though that peer may yet learn it.
_REDIAL_SECONDS = 10
_MAX_REPORTS = 1000
_DOMAIN = "gossip"


class Node:
    """One site of a gossip network. It gossips until it is closed, or its `with` ends.

    Pull with `node.agent.choose()` and `node.agent.observe(arm, reward)`. Contacts and
    refusals go to the logger "fedbotorch.gossip".

    Args:
        network: The TOML file of the settings, and of each site's address and key.
        key: This site's file from `make_key`, which tells which site it is.
        storage: The agent's file. A node that opens it later resumes from there.
        bind: Where to listen, if not at the address that the others dial.
        interval: Seconds between two messages to each neighbour.

    Attributes:
        agent: The site's `bandits.Agent`.
    """

    def __init__(
        self,
        network: str | os.PathLike[str],
        key: str | os.PathLike[str],
        *,
        storage: str | os.PathLike[str],
        bind: str | None = None,
        interval: float = 1.0,
    ) -> None:
        self._interval = check.positive("interval", interval)
        storage, shared = check.path("storage", storage), Network.load(network)
        self._sites, (self._public, self._secret) = shared.sites, read_key(key)
        names = {site.key: name for name, site in shared.sites.items()}
        if self._public not in names:
            raise ArgumentError(f"no site in {network} has the key {self._public}")
        own, graph = names[self._public], shared.graph()
        self._guard = _Guard({shared.sites[name].key: name for name in graph[own]})
        self._stop = threading.Event()
        self._failure: Exception | None = None
        with ExitStack() as stack:
            self._context: zmq.Context = zmq.Context()
            stack.callback(self._context.destroy, linger=0)
            authenticator = ThreadAuthenticator(self._context)
            authenticator.configure_curve_callback(_DOMAIN, self._guard)
            authenticator.start()
            stack.callback(authenticator.stop)
            # A node started twice fails here, before it takes over the storage.
            self._inbox = self._listen(bind or shared.sites[own].address)
            with naming(network):
                self.agent = Agent(
                    graph,
                    own,
                    shared.arms,
                    horizon=shared.horizon,
                    epsilon=None if shared.epsilon == math.inf else shared.epsilon,
                    policy=shared.policy,
                    name=shared.name,
                    timeout=shared.timeout,
                    storage=storage,
                )
            thread = threading.Thread(target=self._gossip, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._stop.set)
            self._cleanup = stack.pop_all()

    def wait(self, seconds: float = math.inf) -> None:
        """Only gossip, for this long. Raises whatever stops the gossip."""
        if self._stop.wait(min(threading.TIMEOUT_MAX, seconds)):
            self.close()

    def close(self) -> None:
        """Stop gossiping. Raises whatever stopped the gossip earlier."""
        self._cleanup.close()
        if failure := self._failure:
            self._failure = None
            raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _socket(self, kind: int) -> zmq.Socket:
        socket = self._context.socket(kind)
        socket.curve_publickey = self._public.encode()
        socket.curve_secretkey = self._secret.encode()
        socket.linger, socket.hwm, socket.tcp_keepalive = 0, 2, 1
        return socket

    def _listen(self, address: str) -> zmq.Socket:
        inbox = self._socket(zmq.PULL)
        inbox.curve_server, inbox.zap_domain = True, _DOMAIN.encode()
        inbox.maxmsgsize, inbox.ipv6 = check.MAX_MESSAGE_BYTES, "[" in address
        try:
            inbox.bind(address)
        except zmq.ZMQError as error:
            inbox.close()
            reason = zmq.strerror(error.errno or 0)
            raise ArgumentError(
                f"cannot listen at {address}: {reason}. It must be "
                "a free port at an IP address of this machine; `bind` sets another"
            ) from None
        return inbox

    def _dial(self, name: str) -> tuple[zmq.Socket, float]:
        outbox, site = self._socket(zmq.PUSH), self._sites[name]
        outbox.curve_serverkey, outbox.immediate = site.key.encode(), True
        outbox.ipv6 = "[" in site.address
        outbox.connect(site.address)
        return outbox, time.monotonic()

    def _gossip(self) -> None:
        outboxes = {}
        try:
            outboxes.update({name: self._dial(name) for name in self.agent.neighbours})
            while not self._stop.is_set():
                for name, (outbox, since) in outboxes.items():
                    if outbox.poll(0, zmq.POLLOUT):
                        with suppress(zmq.Again):
                            outbox.send_string(self.agent.message(name), zmq.DONTWAIT)
                        outboxes[name] = outbox, time.monotonic()
                    elif time.monotonic() > since + _REDIAL_SECONDS:
                        outbox.close()
                        outboxes[name] = self._dial(name)
                self._receive(time.monotonic() + self._interval)
        except Exception as error:
            self._failure = error
            _log.error("gossip has stopped: %s", error)
        finally:
            self._stop.set()
            for socket in (self._inbox, *(outbox for outbox, _ in outboxes.values())):
                socket.close()

    def _receive(self, deadline: float) -> None:
        while (left := deadline - time.monotonic()) > 0 and not self._stop.is_set():
            if not self._inbox.poll(math.ceil(1000 * min(left, 0.1))):
                continue
            frame = self._inbox.recv(copy=False)
            sender = self._guard.names[str(frame["User-Id"])]
            try:
                self.agent.receive(frame.bytes, sender=sender)
                self._guard.report(logging.INFO, f"heard from {sender}")
            except ArgumentError as error:
                self._guard.report(logging.WARNING, f"from {sender}: {error}")


class _Guard:
    """Admits the neighbours' keys alone, and logs each kind of contact once."""

    def __init__(self, names: dict[str, str]) -> None:
        self.names = names
        self._reported: set[str] = set()

    def callback(self, domain: str, key: bytes) -> bool:
        if not (is_known := key.decode() in self.names):
            self.report(logging.WARNING, f"refused the unknown key {key.decode()}")
        return is_known

    def report(self, level: int, text: str) -> None:
        if text not in self._reported:
            if len(self._reported) == _MAX_REPORTS:
                self._reported.clear()
            self._reported.add(text)
            _log.log(level, "%s", text)
