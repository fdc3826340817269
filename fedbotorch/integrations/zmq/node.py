"""Runs an `Agent` that gossips over ZeroMQ in a background thread."""

import logging
import math
import os
import threading
import time
from contextlib import ExitStack, suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Self

import zmq
from zmq.auth.thread import ThreadAuthenticator

from fedbotorch import checks as check
from fedbotorch.bandits import Agent
from fedbotorch.errors import ArgumentError, escape_record
from fedbotorch.formats import prefix_errors
from fedbotorch.integrations.zmq.network import Network, read_key

_log = logging.getLogger("fedbotorch.gossip")
_log.addFilter(escape_record)
# ZeroMQ gives up on a peer that refused its key, though that peer may yet learn it.
_REDIAL_SECONDS = 10
_DOMAIN = "gossip"


class Node:
    """Runs one site of a gossip network, until it is closed or its `with` block ends.

    Pull with `node.agent.choose()` and `node.agent.observe(arm, reward)`. Contacts and
    refusals go to the logger "fedbotorch.gossip". Connections are encrypted and
    authenticated with CURVE keys.

    The network file has these settings, which are fixed once a node has started:

    - `arms`: their names, in the same order at all sites.
    - `horizon`: the most pulls that a site makes. A site that uses them up before the
      others start cannot make the pulls that they later need from it.
    - `epsilon`: the privacy budget of one reward. `inf` adds no noise.
    - `name` (optional): keeps two campaigns apart.
    - `policy` and `lead` (optional): as for `bandits.Agent`. The default policy is the
      one to deploy.
    - `sites.NAME`: a table for each site.

    These may change later:

    - A site's `address`, where it listens, and its public `key`.
    - A site's `neighbours`. Either end of an edge may list the other, and the graph
      must be connected.
    - `timeout` (optional): a site drops a member after this many of its own pulls
      without its heartbeat. The default is at least 1,000. Choose one that outlasts a
      restart at your rate of pulls.

    A node that is started twice cannot listen the second time. On another port, it
    takes over the storage, and the first one stops.

    Args:
        network: The TOML file of the settings, and of each site's address and key.
        key: This site's file from `make_key`, which identifies the site. It is refused
            if others can read it.
        storage: The agent's file. A node that opens it later resumes from there.
        bind: Where to listen, if the site's address is a host name or a gateway's.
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
        self._neighbours = {shared.sites[name].key: name for name in graph[own]}
        # The cache keeps the same line from being logged again.
        self._log_once = lru_cache(maxsize=1000)(_log.log)
        self._stop = threading.Event()
        self._failure: Exception | None = None
        with ExitStack() as stack:
            self._context: zmq.Context = zmq.Context()
            stack.callback(self._context.destroy, linger=0)
            authenticator = ThreadAuthenticator(self._context)
            provider = SimpleNamespace(callback=self._is_neighbour)
            authenticator.configure_curve_callback(_DOMAIN, provider)
            authenticator.start()
            stack.callback(authenticator.stop)
            # A node started twice fails here, before it takes over the storage.
            self._inbox = self._listen(bind or shared.sites[own].address)
            settings = shared.model_dump(exclude={"version", "sites"})
            if shared.epsilon == math.inf:
                settings["epsilon"] = None
            with prefix_errors(network):
                self.agent = Agent(graph, own, storage=storage, **settings)
            thread = threading.Thread(target=self._gossip, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._stop.set)
            self._cleanup = stack.pop_all()

    def wait(self, seconds: float = math.inf) -> None:
        """Block this long while the node gossips. Raises any error that stops it."""
        if self._stop.wait(min(threading.TIMEOUT_MAX, seconds)):
            self.close()

    def close(self) -> None:
        """Stop gossiping. Raises the error that stopped the node earlier, if any."""
        self._cleanup.close()
        if failure := self._failure:
            self._failure = None
            raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_neighbour(self, domain: str, key: bytes) -> bool:
        if not (is_known := key.decode() in self._neighbours):
            self._log_once(logging.WARNING, f"refused the unknown key {key.decode()}")
        return is_known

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
            sender = self._neighbours[str(frame["User-Id"])]
            try:
                self.agent.receive(frame.bytes, sender=sender)
                self._log_once(logging.INFO, f"heard from {sender}")
            except ArgumentError as error:
                self._log_once(logging.WARNING, f"from {sender}: {error}")
