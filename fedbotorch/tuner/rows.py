"""A site's tables, and how a trial's row changes. Nothing here imports torch."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import checksums
from fedbotorch.formats.store import Database, Layout, now
from fedbotorch.privacy import entries
from fedbotorch.trial import Course, Goal, Outcome, Trial
from fedbotorch.trial.course import checked_reading
from fedbotorch.trial.outcome import Reading

# Each change to a trial takes the next `revision`. A worker thus reads only what is
# new, and since a finished trial never changes, all see one order of finishing.
_TABLES = """
    CREATE TABLE trials (
        id INTEGER PRIMARY KEY, revision INTEGER NOT NULL UNIQUE, x BLOB NOT NULL,
        params TEXT NOT NULL, metadata TEXT NOT NULL, imported INTEGER NOT NULL,
        worker TEXT, state TEXT NOT NULL, value REAL, reason TEXT,
        raised INTEGER NOT NULL, time TEXT NOT NULL);
    CREATE TABLE updates (
        round INTEGER PRIMARY KEY, vector BLOB NOT NULL, trials INTEGER NOT NULL,
        time TEXT NOT NULL);
    CREATE TABLE broadcasts (
        id INTEGER PRIMARY KEY, round INTEGER NOT NULL UNIQUE, vectors BLOB NOT NULL,
        time TEXT NOT NULL)
"""
_STEPS_AND_ENVELOPES = f"""
    ALTER TABLE trials ADD COLUMN metrics TEXT;
    ALTER TABLE trials ADD COLUMN curve TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE trials ADD COLUMN paid INTEGER;
    ALTER TABLE trials ADD COLUMN course TEXT;
    UPDATE trials SET paid = 0 WHERE state IN ('pending', 'abandoned');
    CREATE TABLE queue (id INTEGER PRIMARY KEY, params TEXT NOT NULL);
    ALTER TABLE broadcasts ADD COLUMN signed TEXT;
    {entries.TABLE}
"""
LAYOUT = Layout("tuner store", steps=(_TABLES, _STEPS_AND_ENVELOPES, checksums.STEP))


class Record(NamedTuple):
    """A row of `trials`. Its texts are JSON, but for `worker`, `state` and `reason`.

    Attributes:
        x: Its exact point, packed.
        worker: Who is running it; None if that is a program that we cannot watch.
        state: As a trial's, or "abandoned".
        value: The result of the whole training, unless that is in `metrics`.
        raised: Whether it failed by an exception.
        paid: As an outcome's.
        course: None unless the federation has steps.
    """

    id: int
    x: bytes
    params: str
    metadata: str
    imported: bool = False
    worker: str | None = None
    state: Any = "pending"
    value: float | None = None
    reason: str | None = None
    raised: bool = False
    metrics: str | None = None
    curve: str = "[]"
    paid: int | None = 0
    course: str | None = None

    def outcome(self) -> Outcome:
        return Outcome(
            state=self.state,
            curve=tuple(json.loads(self.curve)),
            result=self.value if self.metrics is None else json.loads(self.metrics),
            reason=self.reason,
            error=RuntimeError(self.reason) if self.raised else None,
            paid=self.paid,
        )

    def trial(self, goal: Goal) -> Trial:
        """A new object each time, so that no caller can change the record."""
        params, notes = json.loads(self.params), json.loads(self.metadata)
        return goal.trial(self.id, params, self.outcome(), notes)

    def reached(self, outcome: Outcome) -> "Record":
        result = outcome.result
        return self._replace(
            state=outcome.state,
            value=None if isinstance(result, dict) else result,
            metrics=json.dumps(result) if isinstance(result, dict) else None,
            curve=json.dumps(outcome.curve),
            paid=outcome.paid,
            # An exception's text can hold a file name that is not Unicode.
            reason=outcome.reason and outcome.reason.encode(errors="replace").decode(),
            raised=outcome.error is not None,
        )

    def noted(self, notes: Mapping[str, Any] | None) -> "Record":
        try:
            merged = {**json.loads(self.metadata), **({} if notes is None else notes)}
            text = json.dumps(merged, default=lambda array: array.tolist())
        except (TypeError, ValueError, AttributeError, RecursionError):
            check.refuse("metadata", "a dict that JSON can hold", notes)
        return self._replace(metadata=text)

    def told(
        self,
        goal: Goal,
        value: Any,
        reason: str | None,
        notes: Mapping[str, Any] | None,
    ) -> "Record":
        """With the result of the whole training. A repeat changes nothing."""
        self._check_not_abandoned()
        so_far = self.outcome()
        if self.state == "pending":
            return self.reached(Course(goal).told(value, reason, so_far)).noted(notes)
        if self.state == "failed":
            if Course(goal).told(value, reason).state != "failed":
                raise ArgumentError(f"trial {self.id} was already told that it failed")
            return self
        last = so_far.curve[-1] if so_far.result is None else so_far.result
        if not _is_same(goal, checked_reading(value), last):
            raise ArgumentError(f"trial {self.id} was already told {last}")
        if so_far.result is None and self.noted(notes) != self:
            raise ArgumentError(
                f"trial {self.id} ended with its last report, so it takes no metadata"
            )
        return self

    def reported(self, step: int, value: Any) -> "Record":
        """With the score after a step. A repeat changes nothing."""
        if self.course is None:
            raise ArgumentError(
                f"trial {self.id} has no steps to report. That takes a trial from "
                "`ask`, in a federation with steps="
            )
        self._check_not_abandoned()
        course, so_far = Course.from_json(self.course), self.outcome()
        step, next_ = (
            check.integer("step", step, 1, course.goal.full),
            len(so_far.curve) + 1,
        )
        if step < next_:
            earlier = so_far.curve[step - 1]
            if _is_same(course.goal, checked_reading(value), earlier):
                return self
            fault = f"already has {earlier} for step {step}"
        elif step > next_:
            fault = f"cannot skip to step {step}"
        else:
            outcome = course.reported(value, so_far._replace(state="pending"))
            if self.state == "pending":
                return self.reached(outcome)
            if self.state == outcome.state == "failed":
                return self
            fault = f"cannot take step {step}"
        rest = (
            f"its next step is {next_}"
            if self.state == "pending"
            else f"it is {self.state}"
        )
        raise ArgumentError(f"trial {self.id} {fault}: {rest}")

    def abandoned(self) -> "Record":
        if self.state not in ("pending", "abandoned"):
            raise ArgumentError(f"trial {self.id} has already finished")
        return self._replace(state="abandoned")

    def goes_on_after(self, step: int) -> bool:
        """What reporting `step` answered, so that a repeat gets the same answer."""
        return self.state == "pending" or step < len(json.loads(self.curve)) + (
            self.state == "failed"
        )

    def _check_not_abandoned(self) -> None:
        if self.state == "abandoned":
            raise ArgumentError(
                f"trial {self.id} was abandoned; `add` can import its result"
            )


def _is_same(goal: Goal, new: Reading | None, old: Reading) -> bool:
    # As text, since NaN differs from itself.
    texts = (
        json.dumps(goal.named(r), sort_keys=True) for r in (new, old) if r is not None
    )
    return new is not None and len(set(texts)) == 1


COLUMNS = ", ".join(Record._fields)
_SAVE = f"""
    INSERT OR REPLACE INTO trials ({COLUMNS}, time, revision)
    SELECT {"?, " * len(Record._fields)} ?, coalesce(max(revision), 0) + 1 FROM trials
"""


def save(db: Database, record: Record) -> None:
    db.execute(_SAVE, (*record, now()))
