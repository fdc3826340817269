"""What a federation optimises: its objectives, its limits and a training's length."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, printable
from fedbotorch.trials.trial import Trial

Direction = str | Mapping[str, str]
Limits = Mapping[str, tuple[float | None, float | None]]
Metrics = dict[str, float]
Vector = tuple[float, ...]
"""A trial's scores, higher being better, and then its margin inside each limit."""

SEM = "sem"
"""The metric that holds the standard error of a score."""

_SIGNS = {"minimize": -1.0, "maximize": 1.0}


class Measurement(NamedTuple):
    """The scores and margins of a finished trial. A failed trial has none.

    Attributes:
        final: Those at the end, or None unless the trial is complete.
        curve: Those after some of its steps, by step.
        sem: The standard error of its last score, or 0 if none was stated.
        is_paused: Whether it was stopped and can resume.
    """

    final: Vector | None = None
    curve: Mapping[int, Vector] = {}
    sem: float = 0.0
    is_paused: bool = False

    @property
    def is_stopped(self) -> bool:
        return self.final is None and bool(self.curve)


class ObjectiveSpec:
    """Says which trial is better than which. It takes `Federation`'s arguments.

    Attributes:
        signs: For each objective by name, the factor that makes higher better.
        name: The name of the objective, or None if there are several.
        required: The names of the metrics that a complete trial must have.
        full_cost: What a full training costs: `steps`, or 1 if there are none.
        has_sem: Whether the metric `"sem"` is the standard error of the score.
    """

    def __init__(
        self, direction: Direction, limits: Limits | None, steps: int | None
    ) -> None:
        self.direction = direction = _checked_direction(direction)
        self.limits = {} if limits is None else _checked_limits(limits)
        if steps is not None:
            steps = check.integer("steps", steps, 1, check.MAX_STEPS)
        self.steps, self.full_cost = steps, steps or 1
        named = {"value": direction} if isinstance(direction, str) else direction
        self.signs = {name: _SIGNS[each] for name, each in named.items()}
        self.name = next(iter(named)) if len(named) == 1 else None
        self.required = list({**self.signs, **self.limits})
        self.has_sem = self.name is not None and SEM not in self.required

    @property
    def sign(self) -> float:
        """The sign of the only objective. With several, asking for it is an error."""
        if self.name is None:
            raise ArgumentError(
                f"with the objectives {list(self.signs)} no one trial is best; see "
                "tuner.front, result.fronts or `site front`"
            )
        return self.signs[self.name]

    @property
    def widths(self) -> tuple[int, int]:
        """How many scores and how many margins a `Vector` has."""
        return len(self.signs), len(self.margins({}))

    def steps_in(self, trainings: float) -> int:
        """Convert a cost in full trainings to steps, rounding up."""
        return math.ceil(trainings * self.full_cost - 1e-6)

    def trainings_in(self, steps: int, trials: int) -> int:
        """Count the full trainings that `steps` pay for, at a site with `trials`."""
        return max(0, min(steps // self.full_cost, check.MAX_TRIALS - trials))

    def checked_step(self, step: Any) -> int:
        """Accept a report's step. Extra validations may take it past `steps`."""
        step = check.integer("step", step, 0, 3 * check.MAX_STEPS)
        if self.steps and step > 2 * self.steps + 1:
            raise ArgumentError(
                f"the training has reached step {step:,}, but the federation has "
                f"steps={self.steps}. Report in the unit that steps counts, and end "
                "the training there"
            )
        return step

    def as_metrics(self, value: float | Metrics) -> Metrics:
        """Give a bare number the name of the only objective."""
        if isinstance(value, dict):
            return value
        if self.name is None:
            raise ArgumentError(
                f"the objective must give a dict of {self.required}, not one number"
            )
        return {self.name: value}

    def metrics_of(self, trial: Trial) -> Metrics:
        """Return a trial's metrics, with its value among them."""
        value = {} if trial.value is None else self.as_metrics(trial.value)
        return trial.metrics | value

    def scores(self, metrics: Metrics) -> Vector:
        """Return each objective's value, with the sign that makes higher better."""
        return tuple(sign * metrics[name] for name, sign in self.signs.items())

    def margins(self, metrics: Metrics) -> Vector:
        """Return the distance inside each bound, or NaN if its metric is missing."""
        return tuple(
            side * (metrics.get(name, math.nan) - bound)
            for name, bounds in self.limits.items()
            for side, bound in zip((1, -1), bounds, strict=True)
            if bound is not None
        )

    def vector(self, metrics: Metrics) -> Vector:
        return self.scores(metrics) + self.margins(metrics)

    def is_feasible(self, trial: Trial) -> bool:
        """Tell whether a trial is complete and meets the limits."""
        margins = self.margins(self.metrics_of(trial))
        return trial.state == "complete" and all(each >= 0 for each in margins)

    def ranked(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return the feasible trials, best first by their setting's mean score."""

        def merit(pair: tuple[Trial, Vector]) -> tuple[Vector, Vector]:
            return pair[1], self.scores(self.metrics_of(pair[0]))

        return [t for t, _ in sorted(self._judged(trials), key=merit, reverse=True)]

    def best(self, trials: Iterable[Trial]) -> Trial | None:
        """Return the best feasible trial of the setting with the best mean, or None."""
        return next(iter(self.ranked(trials)), None) if self.sign else None

    def front(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return the feasible trials whose setting's mean is on the Pareto front."""
        judged = self._judged(trials)
        front = set(pareto_front(means for _, means in judged))
        return [trial for trial, means in judged if means in front]

    def _judged(self, trials: Iterable[Trial]) -> list[tuple[Trial, Vector]]:
        """Pair each feasible trial with the mean scores of all runs of its setting.

        A setting whose runs break a limit on average is left out.
        """
        complete = [trial for trial in trials if trial.state == "complete"]
        runs, count = defaultdict(list), len(self.signs)
        for trial in complete:
            runs[setting_of(trial)].append(self.vector(self.metrics_of(trial)))
        means = {
            # This mean is exact, so equal runs tie with a single one.
            setting: tuple(map(statistics.mean, zip(*own, strict=True)))
            if len(own) > 1
            else own[0]
            for setting, own in runs.items()
        }
        pairs = ((t, means[setting_of(t)]) for t in complete if self.is_feasible(t))
        return [(t, v[:count]) for t, v in pairs if all(m >= 0 for m in v[count:])]

    def why_no_best(self, trials: Sequence[Trial]) -> str | None:
        """Say why no trial is feasible, or return None if one is."""
        if self._judged(trials):
            return None
        complete = [self.metrics_of(t) for t in trials if t.state == "complete"]
        if not complete:
            return "no trial is complete yet"
        misses = []
        for name, (low, high) in self.limits.items():
            values = [metrics[name] for metrics in complete]
            if low is not None and (top := max(values)) < low:
                misses.append(f"{name} must be at least {low:g}, and reached {top:g}")
            if high is not None and (least := min(values)) > high:
                misses.append(f"{name} must be at most {high:g}, and reached {least:g}")
        why = (
            "; ".join(misses)
            or "each is met, but never all at once and on average over repeats"
        )
        return f"no complete trial meets the limits: {printable(why)}"


def setting_of(trial: Trial) -> str:
    """Return a key that the repeats of one setting share."""
    return repr(sorted(trial.params.items()))


def limits_in(document: Mapping[str, Any]) -> Limits | None:
    """Read a federation file's limits, each of which is a table of `low` and `high`."""
    if (tables := document.get("limits")) is None:
        return None
    for name, table in check.instance("limits", tables, dict).items():
        for key in check.instance(f"limits[{name!r}]", table, dict):
            check.one_of(f"each key of limits[{name!r}]", key, ("low", "high"))
    return {name: (t.get("low"), t.get("high")) for name, t in tables.items()}


def dominates(one: Sequence[float], other: Sequence[float]) -> bool:
    """Tell whether `one` is at least as good in every score, and better in some."""
    pairs = list(zip(one, other, strict=True))
    return all(a >= b for a, b in pairs) and any(a > b for a, b in pairs)


def pareto_front(scores: Iterable[Vector]) -> list[Vector]:
    front: list[Vector] = []
    # In this order, nothing is dominated by what comes after it.
    for each in sorted(set(scores), reverse=True):
        if not any(dominates(other, each) for other in front):
            front.append(each)
    return front


def _checked_direction(direction: Direction) -> Direction:
    if not isinstance(direction, Mapping):
        return check.one_of("direction", direction, _SIGNS)
    check.integer("the number of objectives", len(direction), 1, check.MAX_OBJECTIVES)
    for name, each in direction.items():
        check.text("each key of direction", name)
        check.one_of(f"direction[{name!r}]", each, _SIGNS)
    return dict(direction)


def _checked_limits(limits: Limits) -> Limits:
    if not isinstance(limits, Mapping):
        check.refuse("limits", "a dict such as {'latency': (None, 20)}", limits)
    check.integer("the number of limits", len(limits), high=check.MAX_LIMITS)
    return {
        check.text("each key of limits", name): _checked_ends(f"limits[{name!r}]", ends)
        for name, ends in limits.items()
    }


def _checked_ends(label: str, ends: Any) -> tuple[float | None, float | None]:
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        check.refuse(label, "a pair (low, high), with None for no limit", ends)
    pairs = zip(map(check.unwrap, ends), (-math.inf, math.inf), strict=True)
    low, high = (
        None if end in (None, open_) else check.finite(f"each end of {label}", end)
        for end, open_ in pairs
    )
    if low is None and high is None:
        check.refuse(label, "a pair with a number in it", ends)
    if low is not None and high is not None and low > high:
        check.refuse(label, "a pair whose low is at most its high", ends)
    return low, high
