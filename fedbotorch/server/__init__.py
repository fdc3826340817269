"""The real server, with its storage and the ledger of its campaigns."""

from fedbotorch.server.ledger import Ledger
from fedbotorch.server.server import Server

__all__ = ["Ledger", "Server"]
