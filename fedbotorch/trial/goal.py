"""What makes one trial better than another."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.trial.outcome import Metrics, Outcome, Reading
from fedbotorch.trial.trial import Trial

SIGNS = {"minimize": -1.0, "maximize": 1.0}
Direction = str | Mapping[str, str]
Limits = Mapping[str, tuple[float | None, float | None]]
Vector = tuple[float, ...]
"""A trial's scores, higher being better, and then its margin inside each limit."""

# A trial can be stopped after a ninth and after a third of its steps.
_RUNGS = (9, 3)
# Initial trials all stop at the first rung, if it comes within this share of the steps.
_CHEAP = 1 / 4


class Measurement(NamedTuple):
    """What a finished trial teaches. One that failed teaches nothing.

    Attributes:
        final: None unless it is complete.
        curve: By step.
    """

    final: Vector | None = None
    curve: Mapping[int, Vector] = {}

    @property
    def is_stopped(self) -> bool:
        return self.final is None and bool(self.curve)


@dataclass(frozen=True)
class Goal:
    """The objectives, the limits and the length of a training.

    Attributes:
        signs: For each objective by name, the factor that makes higher better.
    """

    signs: Mapping[str, float]
    limits: Limits = field(default_factory=dict)
    steps: int | None = None

    @cached_property
    def full(self) -> int:
        """The cost of a full training."""
        return self.steps or 1

    @cached_property
    def rungs(self) -> list[int]:
        """The steps after which a trial can be stopped."""
        return _rungs(self.full)

    @property
    def widths(self) -> tuple[int, int]:
        """How many scores and how many margins a `Vector` has."""
        return len(self.signs), len(self.margins({}))

    def steps_in(self, cost: float) -> int:
        """The fewest steps that cost so many full trainings."""
        return math.ceil(cost * self.full - 1e-6)

    def trainings_in(self, steps: int, trials: int) -> int:
        """The full trainings left to a site with so many steps, and trials so far."""
        return max(0, min(steps // self.full, check.MAX_TRIALS - trials))

    @cached_property
    def needed(self) -> list[str]:
        """The metrics that a complete trial has."""
        return list({**self.signs, **self.limits})

    @cached_property
    def name(self) -> str | None:
        """That of the objective, unless there are several."""
        return next(iter(self.signs)) if len(self.signs) == 1 else None

    @property
    def sign(self) -> float:
        """That of the one objective."""
        if self.name is None:
            raise ArgumentError(
                f"with the objectives {list(self.signs)} no one trial is best; see "
                "tuner.front, result.fronts or `site front`"
            )
        return self.signs[self.name]

    def named(self, reading: Reading) -> Metrics:
        """A bare number is the score of the one objective."""
        if isinstance(reading, dict):
            return reading
        if self.name is None:
            raise ArgumentError(
                f"the objective must give a dict of {self.needed}, not one number"
            )
        return {self.name: reading}

    def history(self, outcome: Outcome) -> Iterator[Metrics]:
        """The latest of each metric after each step, and then after any result."""
        latest: Metrics = {}
        result = () if outcome.result is None else (outcome.result,)
        for reading in (*outcome.curve, *result):
            yield (latest := latest | self.named(reading))

    def metrics(self, outcome: Outcome) -> Metrics:
        if not outcome.curve and outcome.result is not None:
            return dict(self.named(outcome.result))
        return [{}, *self.history(outcome)][-1]

    def scores(self, metrics: Metrics) -> Vector:
        return tuple(sign * metrics[name] for name, sign in self.signs.items())

    def margins(self, metrics: Metrics) -> Vector:
        """NaN for a metric that is not known."""
        return tuple(
            side * (metrics.get(name, math.nan) - bound)
            for name, bounds in self.limits.items()
            for side, bound in zip((1, -1), bounds, strict=True)
            if bound is not None
        )

    def vector(self, metrics: Metrics) -> Vector:
        return self.scores(metrics) + self.margins(metrics)

    def measurement(self, outcome: Outcome) -> Measurement:
        if outcome.state == "failed":
            return Measurement()
        if not outcome.curve:
            return Measurement(self.vector(self.metrics(outcome)))
        history = list(self.history(outcome))
        steps = (step for step in self.rungs if step <= len(outcome.curve))
        return Measurement(
            self.vector(history[-1]) if outcome.state == "complete" else None,
            {step: self.vector(history[step - 1]) for step in steps},
        )

    def cost(self, paid: int | None) -> int:
        """An outcome's `paid` in steps."""
        return self.full if paid is None else min(paid, self.full)

    def trial(
        self,
        number: int,
        params: dict[str, Any],
        outcome: Outcome,
        notes: dict[str, Any],
    ) -> Trial:
        metrics, name = self.metrics(outcome), self.name
        is_named = any(isinstance(r, dict) for r in (outcome.result, *outcome.curve))
        return Trial(
            id=number,
            params=params,
            value=metrics[name] if name and outcome.state == "complete" else None,
            state=outcome.state,
            reason=outcome.reason,
            metadata=notes,
            metrics=metrics if is_named else {},
            curve=[
                each[name] if name else {key: each[key] for key in self.signs}
                for each in map(self.named, outcome.curve)
            ],
            cost=self.cost(outcome.paid) / self.full,
        )

    def accepts(self, trial: Trial) -> bool:
        """Whether it is complete, and meets the limits."""
        margins = self.margins(self.metrics_of(trial))
        return trial.state == "complete" and all(each >= 0 for each in margins)

    def metrics_of(self, trial: Trial) -> Metrics:
        return (
            trial.metrics
            if trial.value is None
            else trial.metrics | self.named(trial.value)
        )

    def best(self, trials: Iterable[Trial]) -> Trial | None:
        """The first accepted trial with the best score, or None."""
        sign, accepted = self.sign, filter(self.accepts, trials)
        return max(
            accepted, key=lambda trial: sign * (trial.value or 0.0), default=None
        )

    def front(self, trials: Iterable[Trial]) -> list[Trial]:
        """The accepted trials that no other beats, in their order."""
        accepted = list(filter(self.accepts, trials))
        scores = [self.scores(self.metrics_of(trial)) for trial in accepted]
        kept = set(unbeaten(scores))
        return [t for t, own in zip(accepted, scores, strict=True) if own in kept]

    def why_no_best(self, trials: Sequence[Trial]) -> str | None:
        """In words, or None if a trial is accepted."""
        if any(map(self.accepts, trials)):
            return None
        complete = [self.metrics_of(t) for t in trials if t.state == "complete"]
        if not complete:
            return "no trial is complete yet"
        misses = []
        for name, (low, high) in self.limits.items():
            values = [metrics[name] for metrics in complete]
            if low is not None and max(values) < low:
                misses.append(
                    f"{name} must be at least {low:g}, and reached {max(values):g}"
                )
            if high is not None and min(values) > high:
                misses.append(
                    f"{name} must be at most {high:g}, and reached {min(values):g}"
                )
        why = "; ".join(misses) or "each is met, but never all at once"
        return f"no complete trial meets the limits: {why}"


def signs_of(direction: Direction) -> dict[str, float]:
    named = {"value": direction} if isinstance(direction, str) else direction
    return {name: SIGNS[each] for name, each in named.items()}


def screening_cost(steps: int | None) -> float:
    """The share of a training that an initial trial runs."""
    shares = [rung / (steps or 1) for rung in _rungs(steps or 1)]
    return shares[0] if shares and shares[0] <= _CHEAP else 1.0


def _rungs(full: int) -> list[int]:
    return sorted({math.ceil(full / each) for each in _RUNGS} - {full})


def beats(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether `one` is as good in every score, and better in some."""
    pairs = list(zip(one, other, strict=True))
    return all(a >= b for a, b in pairs) and any(a > b for a, b in pairs)


def unbeaten(scores: Iterable[Vector]) -> list[Vector]:
    kept: list[Vector] = []
    # In this order, nothing is beaten by what comes after it.
    for each in sorted(set(scores), reverse=True):
        if not any(beats(other, each) for other in kept):
            kept.append(each)
    return kept
