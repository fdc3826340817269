"""What a study's finished trials teach: values, reported steps and constraints."""

import math
from collections.abc import Sequence
from numbers import Real

from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fedbotorch.trial import Goal, Measurement
from fedbotorch.trial.goal import Vector


class Measures:
    """Reads some finished trials alike, with a margin for whatever any of them has.

    Attributes:
        widths: As a `Goal`'s.
    """

    def __init__(
        self,
        trials: Sequence[FrozenTrial],
        directions: Sequence[StudyDirection],
        goal: Goal,
    ) -> None:
        self._signs = [1 if d == StudyDirection.MAXIMIZE else -1 for d in directions]
        self._goal = goal
        self._limited = sorted({key for t in trials for key in self._margins(t)})
        self._stops = {t.last_step for t in trials if t.state == TrialState.PRUNED}
        self.widths = len(directions), len(self._limited)

    def of(self, trial: FrozenTrial) -> Measurement:
        known = self._margins(trial)
        margins = tuple(known.get(key, math.nan) for key in self._limited)
        curve = {
            step: self._scores([value]) + margins
            for step, value in trial.intermediate_values.items()
            if step in self._stops and math.isfinite(value)
        }
        if trial.state == TrialState.PRUNED and trial.last_step in curve:
            return Measurement(None, curve)
        if trial.state == TrialState.COMPLETE and all(map(math.isfinite, trial.values)):
            return Measurement(self._scores(trial.values) + margins, curve)
        return Measurement()

    def _scores(self, values: Sequence[float]) -> Vector:
        return tuple(sign * v for sign, v in zip(self._signs, values, strict=True))

    def _margins(self, trial: FrozenTrial) -> dict[str, float]:
        """Inside Optuna's constraints, and the federation's limits, where known."""
        # Before version 5, Optuna had only a list.
        listed = dict(enumerate(trial.system_attrs.get("constraints") or ()))
        constraints = getattr(trial, "constraints", listed)
        margins = {f"constraint {key}": -value for key, value in constraints.items()}
        if self._goal.limits:
            noted = trial.user_attrs.items()
            metrics = {k: float(v) for k, v in noted if isinstance(v, Real)}
            metrics |= zip(self._goal.signs, trial.values or (), strict=False)
            for number, margin in enumerate(self._goal.margins(metrics)):
                margins[f"limit {number}"] = margin
        return {
            key: margin for key, margin in margins.items() if not math.isnan(margin)
        }
