"""A site's trials in its store. Nothing here imports torch, so `site tell` is quick."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, StorageError
from fedbotorch.formats.store import (
    Database,
    PathLike,
    Store,
    existing,
    fact,
    set_facts,
)
from fedbotorch.schedulers import Scheduler, SuccessiveHalving
from fedbotorch.schedulers.base import new_rungs, ordered_rungs, should_stop
from fedbotorch.trials import History, ObjectiveSpec, Trial, TrialRecord, directories
from fedbotorch.trials.failures import FailureMonitor
from fedbotorch.trials.history import Point
from fedbotorch.trials.objective import limits_in
from fedbotorch.tuner import layout

Params = dict[str, Any]


class SQLiteStorage:
    """A site's store, and a copy in memory that follows it.

    Use it inside `reading` or `writing`, where the copy is current and no other thread
    has it. The copy takes in only what was committed, by steps that can be repeated, so
    an interrupt at any point leaves it right.

    Attributes:
        all: Every trial by its id. `pending` and `finished` are parts of it.
        finished: In the order of finishing, with the imported trials.
    """

    db: Database

    def __init__(
        self,
        store: Store,
        site: str,
        objective: ObjectiveSpec,
        schedule: Sequence[float],
        scheduler: Scheduler,
    ) -> None:
        self.store, self.site, self.objective = store, site, objective
        self.schedule, self.scheduler = schedule, scheduler
        self.rungs = ordered_rungs(scheduler, objective.full_cost)
        self.all: dict[int, TrialRecord] = {}
        self.pending: dict[int, TrialRecord] = {}
        self.finished: dict[int, TrialRecord] = {}
        self.history = History(site, *objective.widths)
        self._revision = 0

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """Open an existing store with the default scheduler, and no `Federation`."""
        with (store := existing(path, layout.LAYOUT)).opening() as db:
            if (file := fact(db, "federation")) is None:
                raise StorageError(f"{store} holds no federation yet")
            site = fact(db, "site")
        objective = ObjectiveSpec(file["direction"], limits_in(file), file.get("steps"))
        return cls(store, site, objective, file["schedule"], SuccessiveHalving())

    def reading(self) -> AbstractContextManager[Database]:
        return self._within(self.store.reading())

    def writing(self) -> AbstractContextManager[Database]:
        return self._within(self.store.writing())

    @cached_property
    def _root(self) -> Path:
        """The folder of the trials' folders. A new store never takes an old one's."""
        if self.store.path is None:
            return directories.new_root()
        name = f"{self.store.path}-trials-{fact(self.db, 'id')[:8]}"
        return Path(name.rstrip("-"))

    def find(self, trial: Trial | int) -> TrialRecord:
        number = check.integer("trial", trial.id if isinstance(trial, Trial) else trial)
        if number not in self.all:
            raise ArgumentError(f"there is no trial {number}")
        return self.all[number]

    def save(self, record: TrialRecord) -> TrialRecord:
        if record is not (earlier := self.all.get(record.id)):
            layout.write(self.db, record, earlier)
        return self._with_directory(record)

    def tell(
        self,
        trial: Trial | int,
        value: Any,
        reason: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> TrialRecord:
        """Do `Tuner.tell`, in a transaction of its own."""
        with self.writing():
            record = (before := self.find(trial)).told(value, reason)
            notes = _merged(record.metadata, metadata)
            if record is not before:
                return self.save(record._replace(metadata=notes))
            ended_by_report = record.state != "failed" and record.result is None
            if ended_by_report and notes != record.metadata:
                raise ArgumentError(
                    f"trial {record.id} ended with its last report, so it takes no "
                    "metadata"
                )
            return record

    def report(self, trial: Trial | int, step: int, value: Any) -> TrialRecord:
        """Do `Tuner.report`, in a transaction of its own."""
        with self.writing():
            return self.save(self.find(trial).reported(step, value, self.should_stop))

    def abandon(self, trial: Trial | int) -> TrialRecord:
        """Do `Tuner.abandon`, in a transaction of its own."""
        with self.writing():
            record = (before := self.find(trial)).abandoned()
            return self.withdraw(record) if before.state == "pending" else before

    def withdraw(self, trial: TrialRecord) -> TrialRecord:
        """Abandon a pending or failed trial. An enqueued setting goes back in front.

        A trial that had resumed is paused again.
        """
        if trial.resumed_at and not trial.has_run_in_full:
            paused = trial._replace(state="stopped", reason=None, error=None)
            return self.save(paused._replace(paid=trial.step))
        if trial.source == "enqueued":
            query = "INSERT INTO queue SELECT coalesce(min(id), 1) - 1, ? FROM queue"
            self.db.execute(query, (json.dumps(trial.params),))
        return self.save(trial._replace(state="abandoned", paid=trial.step))

    def should_stop(self, trial: TrialRecord) -> bool:
        """Ask the scheduler. Other pending trials count with their steps so far."""
        if not new_rungs(self.rungs, trial):
            return False
        others = {key: t for key, t in self.pending.items() if key != trial.id}
        spent = self.paid + sum(t.cost - t.resumed_at for t in others.values())
        budget = self.budget * self.objective.full_cost - spent + trial.resumed_at
        self.history.running = others
        return should_stop(self.scheduler, self.rungs, self.history, budget, trial)

    def add(self, trials: Iterable[tuple[Point, Params, Any]]) -> list[TrialRecord]:
        """Import points with their settings and values: all or none, and each once."""

        def key(record: TrialRecord) -> str:
            return json.dumps([record.params, record.result], sort_keys=True)

        with self.writing():
            known = {key(each): each for each in self.imported}
            own, added = len(self.all) - len(self.imported), []
            for x, params, value in trials:
                notes = {"source": "imported"}
                record = TrialRecord(self.objective, own + len(known), x, params, notes)
                record = record._replace(imported=True).told(value)
                added.append(self.save(known.setdefault(key(record), record)))
            _check_total(self.budget, len(known))
        return added

    @property
    def imported(self) -> list[TrialRecord]:
        return [each for each in self.finished.values() if each.imported]

    @property
    def budget(self) -> int:
        """The site's budget, in full trainings."""
        return fact(self.db, "trials")

    def set_budget(self, trials: int) -> None:
        _check_total(trials, len(self.imported))
        set_facts(self.db, trials=trials)

    @property
    def paid(self) -> int:
        """The steps of the site's own trials, up to their end or their last pause."""
        own = (each for each in self.all.values() if not each.imported)
        return sum(t.resumed_at if t.state == "pending" else t.cost for t in own)

    def reserved(self, trials: Iterable[TrialRecord]) -> int:
        """Count the steps that pending trials add to `paid` if they run in full."""
        return sum(self.objective.full_cost - each.resumed_at for each in trials)

    @property
    def finished_cost(self) -> float:
        """What an update could cover now, in full trainings, with imported trials."""
        return self.paid / self.objective.full_cost + len(self.imported)

    @property
    def remaining(self) -> int:
        """The full trainings that it can still start. A pending trial reserves one."""
        left = self.budget * self.objective.full_cost - self.paid
        left -= self.reserved(self.pending.values())
        return self.objective.trainings_in(left, len(self.finished) + len(self.pending))

    @property
    def due(self) -> list[int]:
        """The rounds that it has reached, and has neither sent nor received yet."""
        paid, done = self.paid, layout.rounds_done(self.db)
        costs = enumerate(map(self.objective.steps_in, self.schedule))
        return [round_ for round_, cost in costs if cost <= paid and round_ not in done]

    def monitor(self, initial: int) -> FailureMonitor:
        """Judge whether the objective is broken, by the site's own finished trials."""
        monitor = FailureMonitor(self.site, initial, self.budget)
        for trial in self.finished.values():
            if not trial.imported:
                monitor.add(trial)
        return monitor

    def queue(self) -> dict[int, Params]:
        """Return the enqueued settings, in order, by their ids."""
        rows = self.db.execute("SELECT id, params FROM queue ORDER BY id")
        return {number: json.loads(text) for number, text in rows}

    def next_enqueued(self) -> tuple[int, Params] | None:
        """Return the queue's first setting that is not passed over for now."""
        abandoned = (each for each in self.all.values() if each.state == "abandoned")
        passed = [each.params for each in abandoned if self.history.is_pending(each.id)]
        return next((e for e in self.queue().items() if e[1] not in passed), None)

    def enqueue(self, params: Params, repeat: bool) -> bool:
        """Queue a setting, unless it was queued before, and return whether it is."""
        query = "INSERT OR IGNORE INTO enqueued VALUES (?)"
        is_new = self.db.execute(query, (json.dumps(params, sort_keys=True),)).rowcount
        if not (is_new or repeat):
            return False
        length = len(self.queue()) + 1
        check.integer("the queue's length", length, high=check.MAX_TRIALS)
        self.db.execute("INSERT INTO queue (params) VALUES (?)", (json.dumps(params),))
        return True

    def dequeue(self, number: int) -> None:
        self.db.execute("DELETE FROM queue WHERE id = ?", (number,))

    @contextmanager
    def _within(
        self, transaction: AbstractContextManager[Database]
    ) -> Iterator[Database]:
        with transaction as self.db:
            records, revision = layout.read(
                self.db, self.objective, self._revision, self.all
            )
            for record in map(self._with_directory, records):
                self._take_in(record)
                self.all[record.id] = record
            self._revision = revision
            yield self.db

    def _with_directory(self, record: TrialRecord) -> TrialRecord:
        if record.imported or record.directory:
            return record
        return record._replace(directory=str(self._root / str(record.id)))

    def _take_in(self, record: TrialRecord) -> None:
        if record.state == "pending":
            earlier = self.all.get(record.id)
            self.pending[record.id] = record
            self.finished.pop(record.id, None)
            if not record.resumed_at:
                self.history.start(record.id, record.x)
            elif earlier is None or earlier.resumed_at != record.resumed_at:
                paused = record._replace(state="stopped", step=record.resumed_at)
                self.history.finish(record.id, record.x, paused.measurement(self.rungs))
            return
        self.pending.pop(record.id, None)
        if record.state == "abandoned":
            self.finished.pop(record.id, None)
            self.history.abandon(record.id, record.x)
        else:
            self.finished[record.id] = record
            self.history.finish(record.id, record.x, record.measurement(self.rungs))


def as_trials(records: Mapping[int, TrialRecord]) -> list[Trial]:
    return [records[number].to_trial() for number in sorted(records)]


def _merged(notes: dict[str, Any], more: Mapping[str, Any] | None) -> dict[str, Any]:
    """Add a caller's metadata, as JSON will give it back."""
    try:
        merged = {**notes, **({} if more is None else more)}
        return json.loads(json.dumps(merged, default=lambda array: array.tolist()))
    except (TypeError, ValueError, AttributeError, RecursionError):
        check.refuse("metadata", "a dict that JSON can hold", more)


def _check_total(budget: int, imported: int) -> None:
    name = "the budget plus the imported trials"
    check.integer(name, budget + imported, high=check.MAX_TRIALS)
