"""The public agreement between the sites and the server, its files and its plan."""

from fedbotorch.federation.agreement import Federation

__all__ = ["Federation"]
