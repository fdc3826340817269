"""Gossip between machines, over ZeroMQ with CURVE keys."""

from fedbotorch import checks as check

check.extra("zmq", "gossip", "Gossip between machines")

from fedbotorch.integrations.zmq.network import make_key  # noqa: E402
from fedbotorch.integrations.zmq.node import Node  # noqa: E402

__all__ = ["Node", "make_key"]
