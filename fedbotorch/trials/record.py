"""All that is known of one trial, and how its state changes."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, escape_record
from fedbotorch.trials import values
from fedbotorch.trials.history import Point
from fedbotorch.trials.objective import SEM, Measurement, Metrics, ObjectiveSpec, Vector
from fedbotorch.trials.reports import Reports
from fedbotorch.trials.trial import Trial
from fedbotorch.trials.values import Value

logger = logging.getLogger("fedbotorch.trials")
logger.addFilter(escape_record)


class TrialRecord(NamedTuple):
    """A trial as the library keeps it. Each change gives a new record.

    Each host must store a new field: `tuner/layout.py` with a new step, and
    `integrations/optuna/history.py`. If optimizers read it, `SiteBatch` needs it too.

    Attributes:
        x: Its exact point in the unit cube. Encoding `params` differs by rounding.
        state: That of a `Trial`, or `"abandoned"`. A paused trial is `"stopped"`.
        step: The step of its last report, or 0.
        reports: For each report, the step and the latest of `objective.required`.
        latest: The latest value of each metric that it has reported.
        result: The value of the whole training, if it has one beside its reports.
        error: The exception that made it fail, if any.
        paid: The steps that it has cost, or None for a full training.
        worker: The name of the worker that runs it, or None if that is a program whose
            death cannot be seen.
        attempts: How many workers have started it since it last made progress.
        resumable: Whether its training can go on from a checkpoint.
        resumed_at: The step at which its last pause ended, or 0.
        directory: The path of its own folder, which may not exist yet.
    """

    objective: ObjectiveSpec
    id: int
    x: Point
    params: dict[str, Any]
    metadata: dict[str, Any]
    state: Any = "pending"
    step: int = 0
    reports: Reports = Reports()
    latest: Value | None = None
    result: Value | None = None
    reason: str | None = None
    error: Exception | None = None
    paid: int | None = 0
    imported: bool = False
    worker: str | None = None
    attempts: int = 1
    resumable: bool = False
    resumed_at: int = 0
    directory: str | None = None

    @classmethod
    def of(cls, objective: ObjectiveSpec, trial: Trial, x: Point) -> "TrialRecord":
        """Rebuild a finished trial's scores and state from the user's view of it."""
        record = cls(objective, trial.id, x, trial.params, trial.metadata)
        # A trial that an earlier release pickled has no `curve_steps`.
        steps = trial.curve_steps or range(1, len(trial.curve) + 1)
        for step, score in zip(steps, trial.curve, strict=True):
            metrics = trial.metrics | objective.as_metrics(score)
            record = record.with_report(step, metrics)
        is_paused = trial.state == "paused"
        return record._replace(
            state="stopped" if is_paused else trial.state,
            resumable=is_paused,
            result=objective.metrics_of(trial),
        )

    @property
    def source(self) -> str:
        """What chose its setting, as in `Trial.metadata`."""
        return self.metadata["source"]

    @property
    def scores(self) -> Vector:
        """Each objective's value at the latest step, higher being better."""
        return self.objective.scores(self._named(self.reports[-1]))

    @property
    def cost(self) -> int:
        """The steps that it has used of the budget."""
        full = self.objective.full_cost
        return full if self.paid is None else min(self.paid, full)

    @property
    def is_paused(self) -> bool:
        return self.state == "stopped" and self.resumable

    @property
    def public_state(self) -> Any:
        return "paused" if self.is_paused else self.state

    @property
    def has_run_in_full(self) -> bool:
        return self.step >= (self.objective.steps or math.inf)

    def to_trial(self) -> Trial:
        """Return the user's view, which shares no mutable part with the record."""
        objective, name = self.objective, self.objective.name
        metrics, rows = self._metrics(), list(self.reports)
        has_dict = any(isinstance(each, dict) for each in (self.result, self.latest))
        return Trial(
            id=self.id,
            params=dict(self.params),
            value=metrics[name] if name and self.state == "complete" else None,
            state=self.public_state,
            reason=self.reason,
            metadata=copy.deepcopy(self.metadata),
            metrics=metrics if has_dict else {},
            curve=[
                row[1] if name else dict(zip(objective.signs, row[1:], strict=False))
                for row in rows
            ],
            cost=self.cost / objective.full_cost,
            curve_steps=[int(row[0]) for row in rows],
            _directory=self.directory,
        )

    def vector_at(self, step: int) -> Vector:
        """Return the scores and margins of its first report at or past a step."""
        return self.objective.vector(self._named(self.reports.first_from(step)))

    def measurement(self, rungs: Sequence[int]) -> Measurement:
        """Return what a finished trial teaches, with its scores at ordered `rungs`."""
        if self.state == "failed":
            return Measurement()
        reached = list(takewhile(lambda rung: rung <= self.step, rungs))
        metrics = self._metrics()
        sem = metrics.get(SEM, 0.0) if self.objective.has_sem else 0.0
        sem = sem if math.isfinite(sem) else 0.0
        if self.state == "stopped":
            curve = {step: self.vector_at(step) for step in reached or [self.step]}
            return Measurement(None, curve, sem, is_paused=self.resumable)
        curve = {step: self.vector_at(step) for step in reached}
        return Measurement(self.objective.vector(metrics), curve, sem)

    def told(self, value: Any, reason: str | None = None) -> "TrialRecord":
        """Take a caller's result of the whole training. A repeat changes nothing.

        The result replaces the score of a trial that its last report completed.
        """
        self._check_not_abandoned()
        value = values.checked_value(value)
        if self.state == "complete":
            earlier = self.latest if self.result is None else self.result
            if values.are_equal(self.objective, value, earlier):
                return self
            if self.result is not None:
                raise ArgumentError(f"trial {self.id} was already told {earlier}")
        told = self.with_result(value)
        if reason is not None:
            if told.state != "failed":
                check.refuse("reason", "left out unless the trial failed", reason)
            told = told._replace(
                reason=_storable(check.instance("reason", reason, str))
            )
        if self.state == "failed" and told.state != "failed":
            raise ArgumentError(f"trial {self.id} was already told that it failed")
        # A stopped training has no score, but it can still fail to save its checkpoint.
        stays_stopped = self.state == "stopped" and told.state != "failed"
        return self if self.state == "failed" or stays_stopped else told

    def reported(
        self, step: int, value: Any, should_stop: "Callable[[TrialRecord], bool]"
    ) -> "TrialRecord":
        """Take a caller's value after a step. A redone step changes nothing."""
        if self.imported or not self.objective.steps:
            raise ArgumentError(
                f"trial {self.id} has no steps to report. That takes a trial from "
                "`ask`, in a federation with steps="
            )
        self._check_not_abandoned()
        step, value = self.objective.checked_step(step), values.checked_value(value)
        if self.has_reached(step):
            self.warn_if_dropped(step, value)
            return self
        after = self._replace(state="pending").with_report(step, value)
        if after.state == "pending" and after.has_run_in_full:
            after = after.completed()
        if self.state == "pending":
            stops = after.state == "pending" and should_stop(after)
            return after._replace(state="stopped") if stops else after
        if self.state == "complete" and self.result is None:
            return after
        if self.state == after.state == "failed":
            return self
        raise ArgumentError(
            f"trial {self.id} cannot take step {step}: it is {self.public_state}"
        )

    def has_reached(self, step: int) -> bool:
        return bool(self.reports) and step <= self.step

    def warn_if_dropped(self, step: int, value: Value | None) -> bool:
        """Warn if a redone step's score is not the stored one, and return whether."""
        row = self.reports.first_from(step)
        given = {} if value is None else self.objective.as_metrics(value)
        stored = self._named(row) if row[0] == step else {}
        if all(given.get(n) == stored.get(n, math.nan) for n in self.objective.signs):
            return False
        logger.warning(
            f"Trial {self.id} has already reached step {self.step}, so its curve "
            f"leaves out {value} for step {step}. That is expected after a restart. If "
            "it is another fold's score, report the mean of the folds once a step."
        )
        return True

    def goes_on_after(self, step: int) -> bool:
        """Return the answer that the report of `step` got, for a repeat of it."""
        if self.state == "failed":
            return step < (self.step + 1 if self.paid is None else self.paid)
        return self.state == "pending" or step < self.step

    def abandoned(self) -> "TrialRecord":
        if self.state not in ("pending", "abandoned"):
            raise ArgumentError(f"trial {self.id} has already finished")
        return self._replace(state="abandoned")

    def resumed(self) -> "TrialRecord":
        """End the trial's pause."""
        return self._replace(state="pending", resumed_at=self.step, attempts=1)

    def with_result(self, value: Value | None) -> "TrialRecord":
        """Complete the trial with the value of its whole training, or fail it."""
        if reason := values.why_unusable(self.objective, value):
            return self.with_metrics(value).failed(reason)
        return self._replace(result=value, paid=self.step or None).completed()

    def with_report(self, step: int, value: Value | None) -> "TrialRecord":
        """Add the value after a later step, or fail the trial at that step."""
        objective = self.objective
        if (reason := values.why_unusable(objective, value)) or value is None:
            failed = self.with_metrics(value).failed(f"{reason} at step {step}")
            return failed._replace(paid=max(step, 1))
        latest = values.merged(objective, self.latest, value)
        metrics = objective.as_metrics(latest)
        row = (step, *(metrics.get(name, math.nan) for name in objective.required))
        reports = self.reports.with_row(row)
        return self._replace(step=step, reports=reports, latest=latest, paid=step)

    def with_metrics(self, value: Value | None) -> "TrialRecord":
        """Keep the metrics of a value that fails the trial, since they may say why."""
        if not isinstance(value, dict):
            return self
        scores = self.objective.signs
        kept = {n: v for n, v in value.items() if n not in scores or math.isfinite(v)}
        return self._replace(result=kept)

    def failed(self, reason: str, error: Exception | None = None) -> "TrialRecord":
        """Fail the trial. It pays for its last step, or in full if it reported none."""
        paid = self.step + 1 if self.reports else None
        reason = _storable(reason)
        return self._replace(state="failed", reason=reason, error=error, paid=paid)

    def completed(self) -> "TrialRecord":
        """Complete the trial, or fail it if a required metric is not finite."""
        trial = self._replace(state="complete", paid=self.paid or None)
        reason = values.why_not_finite(trial._metrics(), self.objective.required)
        return trial._replace(state="failed" if reason else "complete", reason=reason)

    def _metrics(self) -> Metrics:
        """Return the latest value of each metric. A result counts once it has ended."""
        objective = self.objective
        metrics = {} if self.latest is None else objective.as_metrics(self.latest)
        if self.result is None or self.state not in ("complete", "failed"):
            return dict(metrics)
        return objective.as_metrics(values.merged(objective, metrics, self.result))

    def _named(self, row: Sequence[float]) -> Metrics:
        return dict(zip(self.objective.required, row[1:], strict=True))

    def _check_not_abandoned(self) -> None:
        if self.state == "abandoned":
            raise ArgumentError(
                f"trial {self.id} was abandoned; `add` can import its result"
            )


def _storable(reason: str) -> str:
    """An exception's text can hold a file name that is not Unicode."""
    return reason.encode(errors="replace").decode()
