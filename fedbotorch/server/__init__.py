"""The real server, with its storage."""

from fedbotorch.server.server import Server

__all__ = ["Server"]
