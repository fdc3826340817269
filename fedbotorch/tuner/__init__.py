"""One real site, with its storage."""

from fedbotorch.tuner.tuner import Tuner

__all__ = ["Tuner"]
