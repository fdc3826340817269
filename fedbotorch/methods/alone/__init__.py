"""The references that share nothing."""

from fedbotorch.methods.alone.method import Alone, RandomSearch

__all__ = ["Alone", "RandomSearch"]
