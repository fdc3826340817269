"""Trials, what they aim at, and how one runs. Nothing here imports torch."""

from fedbotorch.trial.course import Course
from fedbotorch.trial.goal import Goal, Measurement
from fedbotorch.trial.outcome import Outcome
from fedbotorch.trial.trial import Trial

__all__ = ["Course", "Goal", "Measurement", "Outcome", "Trial"]
