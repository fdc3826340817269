"""Trials: what they optimise, how they run, and what a site learns from them.

Nothing here imports torch, so that `site tell` and a simulation's workers start fast.
"""

from fedbotorch.trials.history import History
from fedbotorch.trials.objective import Measurement, ObjectiveSpec
from fedbotorch.trials.record import TrialRecord
from fedbotorch.trials.running_trial import RunningTrial
from fedbotorch.trials.trial import Trial

__all__ = [
    "History",
    "Measurement",
    "ObjectiveSpec",
    "RunningTrial",
    "Trial",
    "TrialRecord",
]
