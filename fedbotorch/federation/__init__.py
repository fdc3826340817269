"""The public agreement between the parties, its files and its rounds."""

from fedbotorch.federation.federation import Federation

__all__ = ["Federation"]
