"""The public agreement between the sites and the server, and its files."""

from fedbotorch.federation.agreement import Federation

__all__ = ["Federation"]
