"""A study's trials as a site's history."""

import math
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any, TypeGuard

from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.space import SearchSpace
from fedbotorch.trials import History, Measurement, ObjectiveSpec
from fedbotorch.trials.objective import SEM, Vector

# The key of a trial's system attribute that holds what the sampler proposed: its `x`,
# `params` and `source`, and the federation's `fingerprint`.
PROPOSAL = "fedbotorch:proposal"
Proposal = dict[str, Any]
_SCORED = (TrialState.COMPLETE, TrialState.PRUNED)


def proposal_in(attributes: dict[str, Any], federation: Federation) -> Proposal | None:
    """Return a trial's proposal, unless another federation made it."""
    found = attributes.get(PROPOSAL, {})
    return found if found.get("fingerprint") == federation.fingerprint else None


def is_initial(proposal: Proposal | None) -> TypeGuard[Proposal]:
    return proposal is not None and proposal["source"] in ("initial", "start")


def history_of(
    site: str,
    trials: Sequence[FrozenTrial],
    directions: Sequence[StudyDirection],
    federation: Federation,
) -> tuple[History, dict[int, str]]:
    """Return the history, and the reason for each scored trial that is left out."""
    finished = [trial for trial in trials if trial.state.is_finished()]
    reader = _Reader(finished, directions, federation.objective)
    history, left_out = History(site, *reader.widths, is_pruned=True), {}
    for trial in trials:
        proposal = proposal_in(trial.system_attrs, federation)
        try:
            x = _point(trial, proposal, federation.space)
        except ArgumentError as error:
            if trial.state in _SCORED:
                left_out[trial.number] = str(error)
            if proposal is not None:
                # It left the space, so it teaches nothing. As a pending point it still
                # keeps the same proposal from being made for ever.
                history.start(trial.number, proposal["x"])
            continue
        if trial.state.is_finished():
            history.finish(trial.number, x, reader.measurement(trial))
            if federation.has_ballots and is_initial(proposal) and x != proposal["x"]:
                # The objective cannot take this public setting, which would otherwise
                # stay untried, and be proposed for ever.
                history.start(-1 - trial.number, proposal["x"])
        else:
            history.start(trial.number, x)
    name = "the number of the study's trials in the federation's space"
    check.integer(name, len(history), high=check.MAX_TRIALS)
    return history, left_out


def best_by_mean(
    trials: Sequence[FrozenTrial],
    directions: Sequence[StudyDirection],
    federation: Federation,
) -> FrozenTrial | None:
    """Return the best feasible trial of the setting with the best mean, or None."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    reader, runs = (
        _Reader(complete, directions, federation.objective),
        defaultdict(list),
    )
    for trial in complete:
        if final := reader.measurement(trial).final:
            runs[repr(sorted(trial.params.items()))].append((final, trial))
    ranked = []
    for own in runs.values():
        mean = list(
            map(statistics.mean, zip(*(final for final, _ in own), strict=True))
        )
        for final, trial in own:
            if not any(margin < 0 for margin in (*mean[1:], *final[1:])):
                ranked.append((mean[0], final[0], -trial.number, trial))
    return max(ranked)[-1] if ranked else None


def signs_of(directions: Sequence[StudyDirection]) -> list[int]:
    return [1 if each == StudyDirection.MAXIMIZE else -1 for each in directions]


def _point(
    trial: FrozenTrial, proposal: Proposal | None, space: SearchSpace
) -> list[float]:
    """Return a trial's point, and refuse one that is outside the space or not known.

    The proposal stands in for what the objective has not asked for. Without one, a
    parameter that a scored trial never asked for had no effect, like an inactive one.
    """
    proposed = proposal["params"] if proposal else {}
    known = proposed | trial.system_attrs.get("fixed_params", {}) | trial.params
    params = {name: known[name] for name in space.parameters if name in known}
    if proposal and params == proposed:
        # Encoding the values would differ from the suggested point by rounding.
        return proposal["x"]
    check_params = space.partial if params and trial.state in _SCORED else space.checked
    return space.encode_partial(check_params("params", params)).tolist()


class _Reader:
    """Reads finished trials, with a margin for every constraint that any of them has.

    Attributes:
        widths: How many scores and how many margins each trial gets.
    """

    def __init__(
        self,
        trials: Sequence[FrozenTrial],
        directions: Sequence[StudyDirection],
        objective: ObjectiveSpec,
    ) -> None:
        self._signs = signs_of(directions)
        self._objective = objective
        self._limited = sorted({key for t in trials for key in self._margins(t)})
        pruned = (t for t in trials if t.state == TrialState.PRUNED)
        self._stops = {t.last_step for t in pruned if t.last_step is not None}
        self.widths = len(directions), len(self._limited)

    def measurement(self, trial: FrozenTrial) -> Measurement:
        known = self._margins(trial)
        margins = tuple(known.get(key, math.nan) for key in self._limited)
        reports, steps = trial.intermediate_values, sorted(trial.intermediate_values)
        # A trial that did not report at a step counts with its next report.
        stops = (stop for stop in self._stops if steps and stop <= steps[-1])
        values = {stop: reports[steps[bisect_left(steps, stop)]] for stop in stops}
        curve = {
            step: self._scores([value]) + margins
            for step, value in values.items()
            if math.isfinite(value)
        }
        if trial.state == TrialState.PRUNED and trial.last_step in curve:
            return Measurement(None, curve)
        if trial.state == TrialState.COMPLETE and all(map(math.isfinite, trial.values)):
            final = self._scores(trial.values) + margins
            return Measurement(final, curve, self._sem(trial))
        return Measurement()

    def _sem(self, trial: FrozenTrial) -> float:
        sem: Any = trial.user_attrs.get(SEM)
        is_stated = self._objective.has_sem and len(self._signs) == 1
        error = float(sem) if is_stated and isinstance(sem, Real) else 0.0
        return error if 0 < error < math.inf else 0.0

    def _scores(self, values: Sequence[float]) -> Vector:
        return tuple(sign * v for sign, v in zip(self._signs, values, strict=True))

    def _margins(self, trial: FrozenTrial) -> dict[str, float]:
        """Return the known margins in Optuna's constraints and in `limits`."""
        margins = {
            f"constraint {key}": -value for key, value in trial.constraints.items()
        }
        if self._objective.limits:
            noted = trial.user_attrs.items()
            metrics = {k: float(v) for k, v in noted if isinstance(v, Real)}
            metrics |= zip(self._objective.signs, trial.values or (), strict=False)
            for number, margin in enumerate(self._objective.margins(metrics)):
                margins[f"limit {number}"] = margin
        return {
            key: margin for key, margin in margins.items() if not math.isnan(margin)
        }
