"""Schedulers, which decide how long each trial trains. Nothing here imports torch."""

from fedbotorch.schedulers.base import Scheduler
from fedbotorch.schedulers.halving import SuccessiveHalving

__all__ = ["Scheduler", "SuccessiveHalving"]
