"""All that is known of one trial, and how its state changes."""

import copy
import json
import math
import reprlib
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.trials.history import Point
from fedbotorch.trials.objective import Measurement, Metrics, ObjectiveSpec, Vector
from fedbotorch.trials.trial import Trial

Value = float | Metrics
"""What an objective returns or yields: a score, or a dict of metrics."""


class TrialRecord(NamedTuple):
    """A trial as the library keeps it. Each change gives a new record.

    Attributes:
        x: Its exact point in the unit cube. Encoding `params` differs by rounding.
        state: That of a `Trial`, or `"abandoned"`.
        reports: The value after each step.
        result: The value of the whole training, if it did not end with a report.
        error: The exception that made it fail, if any.
        paid: The steps that it has cost, or None for a full training.
        worker: The name of the worker that runs it, or None if that is a program whose
            death cannot be seen.
        attempts: How many workers have started it since it last made progress.
    """

    objective: ObjectiveSpec
    id: int
    x: Point
    params: dict[str, Any]
    metadata: dict[str, Any]
    state: Any = "pending"
    reports: tuple[Value, ...] = ()
    result: Value | None = None
    reason: str | None = None
    error: Exception | None = None
    paid: int | None = 0
    imported: bool = False
    worker: str | None = None
    attempts: int = 1

    @property
    def source(self) -> str:
        """What chose its setting, as in `Trial.metadata`."""
        return self.metadata["source"]

    @property
    def step(self) -> int:
        """The number of steps that it has reported."""
        return len(self.reports)

    @property
    def scores(self) -> Vector:
        """Each objective's value at the latest step, higher being better."""
        return self.objective.scores(self.objective.as_metrics(self.reports[-1]))

    @property
    def cost(self) -> int:
        """The steps that it has used of the budget."""
        full = self.objective.full_cost
        return full if self.paid is None else min(self.paid, full)

    def to_trial(self) -> Trial:
        """Return the user's view, which shares no mutable part with the record."""
        objective, name = self.objective, self.objective.name
        metrics = [{}, *self._metrics_so_far()][-1]
        has_dict = any(isinstance(each, dict) for each in (self.result, *self.reports))
        return Trial(
            id=self.id,
            params=dict(self.params),
            value=metrics[name] if name and self.state == "complete" else None,
            state=self.state,
            reason=self.reason,
            metadata=copy.deepcopy(self.metadata),
            metrics=metrics if has_dict else {},
            curve=[
                each[name] if name else {key: each[key] for key in objective.signs}
                for each in map(objective.as_metrics, self.reports)
            ],
            cost=self.cost / objective.full_cost,
        )

    def measurement(self, rungs: Collection[int]) -> Measurement:
        """Return what a finished trial teaches, with its scores at `rungs`."""
        if self.state == "failed":
            return Measurement()
        objective, metrics = self.objective, [{}, *self._metrics_so_far()]

        def vector(step: int) -> Vector:
            return objective.scores(metrics[step]) + objective.margins(metrics[step])

        curve = {step: vector(step) for step in rungs if step <= self.step}
        if self.state == "stopped":
            return Measurement(None, curve | {self.step: vector(-1)})
        return Measurement(vector(-1), curve)

    def told(self, value: Any, reason: str | None = None) -> "TrialRecord":
        """Take a caller's result of the whole training. A repeat changes nothing."""
        self._check_not_abandoned()
        if self.state not in ("pending", "failed"):
            last = self.reports[-1] if self.result is None else self.result
            if not self._is_repeat(value, last):
                raise ArgumentError(f"trial {self.id} was already told {last}")
            return self
        told = self.with_result(_checked_value(value))
        if reason is not None:
            if told.state != "failed":
                check.refuse("reason", "left out unless the trial failed", reason)
            told = told._replace(
                reason=_storable(check.instance("reason", reason, str))
            )
        if self.state == "pending":
            return told
        if told.state != "failed":
            raise ArgumentError(f"trial {self.id} was already told that it failed")
        return self

    def reported(
        self, step: int, value: Any, should_stop: "Callable[[TrialRecord], bool]"
    ) -> "TrialRecord":
        """Take a caller's value after a step. A repeat changes nothing."""
        if self.imported or not self.objective.steps:
            raise ArgumentError(
                f"trial {self.id} has no steps to report. That takes a trial from "
                "`ask`, in a federation with steps="
            )
        self._check_not_abandoned()
        step = check.integer("step", step, 1, self.objective.steps)
        if step <= self.step:
            if self._is_repeat(value, earlier := self.reports[step - 1]):
                return self
            fault = f"already has {earlier} for step {step}"
        elif step > self.step + 1:
            fault = f"cannot skip to step {step}"
        else:
            after = self._replace(state="pending").with_report(_checked_value(value))
            if after.state == "pending" and step == self.objective.steps:
                after = after.completed()
            if self.state == "pending":
                stops = after.state == "pending" and should_stop(after)
                return after._replace(state="stopped") if stops else after
            if self.state == after.state == "failed":
                return self
            fault = f"cannot take step {step}"
        if self.state == "pending":
            fault += f": its next step is {self.step + 1}"
        else:
            fault += f": it is {self.state}"
        raise ArgumentError(f"trial {self.id} {fault}")

    def goes_on_after(self, step: int) -> bool:
        """Return the answer that the report of `step` got, for a repeat of it."""
        return self.state == "pending" or step < self.step + (self.state == "failed")

    def abandoned(self) -> "TrialRecord":
        if self.state not in ("pending", "abandoned"):
            raise ArgumentError(f"trial {self.id} has already finished")
        return self._replace(state="abandoned")

    def with_result(self, value: Value | None) -> "TrialRecord":
        """Complete the trial with the value of its whole training, or fail it."""
        if reason := self._why_unusable(value):
            return self.failed(reason)
        return self._replace(result=value, paid=None).completed()

    def with_report(self, value: Value | None) -> "TrialRecord":
        """Add the value after the next step, or fail the trial at that step."""
        step = self.step + 1
        if (reason := self._why_unusable(value)) or value is None:
            return self.failed(f"{reason} at step {step}")._replace(paid=step)
        return self._replace(reports=(*self.reports, value), paid=step)

    def failed(self, reason: str, error: Exception | None = None) -> "TrialRecord":
        """Fail the trial. It pays for its last step, or in full if it reported none."""
        paid = self.step + 1 if self.reports else None
        reason = _storable(reason)
        return self._replace(state="failed", reason=reason, error=error, paid=paid)

    def completed(self) -> "TrialRecord":
        """Complete the trial, or fail it if a required metric is not finite."""
        *_, metrics = self._metrics_so_far()
        reason = _why_not_finite(metrics, self.objective.required)
        return self._replace(state="failed" if reason else "complete", reason=reason)

    def _metrics_so_far(self) -> Iterator[Metrics]:
        """Yield the latest value of each metric after each step, and after a result."""
        latest: Metrics = {}
        for value in (*self.reports, self.result):
            if value is not None:
                yield (latest := latest | self.objective.as_metrics(value))

    def _why_unusable(self, value: Value | None) -> str | None:
        """Say why a value fails its trial. One that lacks an objective is refused."""
        if isinstance(value, dict):
            return _why_not_finite(value, list(self.objective.signs))
        if value is None or not math.isfinite(value):
            return f"the objective returned {value}"
        self.objective.as_metrics(value)
        return None

    def _is_repeat(self, given: Any, earlier: Value) -> bool:
        if (value := _checked_value(given)) is None:
            return False
        # They are compared as text, since NaN differs from itself.
        both = map(self.objective.as_metrics, (value, earlier))
        return len({json.dumps(each, sort_keys=True) for each in both}) == 1

    def _check_not_abandoned(self) -> None:
        if self.state == "abandoned":
            raise ArgumentError(
                f"trial {self.id} was abandoned; `add` can import its result"
            )


def as_value(given: Any) -> Value | None:
    """Convert what an objective gave to Python floats, or raise a TypeError."""
    if not isinstance(given, Mapping):
        return None if given is None else _as_float(given, "the objective must return")
    check.integer("the number of metrics", len(given), high=check.MAX_METRICS)
    return {
        check.text("each metric's name", name): math.nan
        if value is None
        else _as_float(value, f"the metric {name!r} must be")
        for name, value in given.items()
    }


def _as_float(value: Any, demand: str) -> float:
    """Take one number of Python, NumPy or torch."""
    if hasattr(value, "detach"):
        value = value.detach()
    if math.prod(getattr(value, "shape", ())) != 1 or not hasattr(value, "__float__"):
        hint = ". To yield a score after each step, give the federation steps="
        raise TypeError(
            f"{demand} one number, not {reprlib.repr(value)}"
            + (hint if isinstance(value, Generator) else "")
        )
    return float(value.item() if hasattr(value, "item") else value)


def _checked_value(given: Any) -> Value | None:
    try:
        return as_value(given)
    except TypeError:
        wanted = "one number, a dict of numbers, or None for a failed trial"
        check.refuse("value", wanted, given)


def _storable(reason: str) -> str:
    """An exception's text can hold a file name that is not Unicode."""
    return reason.encode(errors="replace").decode()


def _why_not_finite(metrics: Metrics, names: Sequence[str]) -> str | None:
    """Name the first of some metrics that is not finite. A missing one is refused."""
    for name in names:
        if name not in metrics:
            hint = check.nearest_hint(name, metrics).replace("did you mean", "is it")
            raise ArgumentError(
                f"the objective gave no metric {name!r}, only {list(metrics)}{hint}"
            )
    gaps = (name for name in names if not math.isfinite(metrics[name]))
    return next((f"the objective gave {metrics[n]} for {n!r}" for n in gaps), None)
