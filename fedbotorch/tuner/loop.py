"""One worker's loop of ask, run and tell."""

import logging
from collections.abc import Callable
from typing import Any

from fedbotorch.devices import caller_device
from fedbotorch.trials import TrialRecord
from fedbotorch.trials.running import FailureMonitor, run_trial
from fedbotorch.tuner.storage import SQLiteStorage, as_trials
from fedbotorch.tuner.workers import Workers

logger = logging.getLogger("fedbotorch.tuner")

Objective = Callable[[dict[str, Any]], Any]
Ask = Callable[[str], TrialRecord]
"""Stores a new pending trial for the worker of this name."""


def run(
    storage: SQLiteStorage,
    workers: Workers,
    ask: Ask,
    objective: Objective,
    until: float,
    initial: int,
) -> None:
    """Ask, run and tell until the trials have cost `until` full trainings.

    Each call is a new worker, so if it is cut short, the next takes over its trial.
    """
    with storage.writing():
        workers.alive()
        worker = workers.start()
    first_error = None
    try:
        while trial := _next_trial(storage, workers, ask, worker.name, until):
            if (error := _train(storage, trial, objective).error) is not None:
                logger.info("trial %d failed", trial.id, exc_info=error)
                first_error = first_error or error
                _stop_if_broken(storage, initial, first_error)
    finally:
        worker.end()


def _next_trial(
    storage: SQLiteStorage, workers: Workers, ask: Ask, name: str, until: float
) -> TrialRecord | None:
    """Return a dead worker's trial, or else a new one, or None if there are enough."""
    with storage.writing():
        watched = [each for each in storage.pending.values() if each.worker]
        alive = workers.alive() if watched else set()
        orphans = [each.id for each in watched if each.worker not in alive]
        running, objective = len(storage.pending) - len(orphans), storage.objective
        spent = storage.paid + running * objective.full_cost
        if spent >= objective.steps_in(min(until, storage.budget)):
            return None
        if orphans:
            return storage.save(storage.pending[min(orphans)]._replace(worker=name))
        return ask(name) if storage.remaining else None


def _train(
    storage: SQLiteStorage, trial: TrialRecord, objective: Objective
) -> TrialRecord:
    """Run a trial, and store each step as it comes."""

    def save_and_decide(progress: TrialRecord) -> bool:
        with storage.writing():
            # Someone may have told or abandoned the trial meanwhile.
            if progress.id not in storage.pending:
                return True
            storage.save(progress)
        # The step is committed first, so that a scheduler's error cannot lose it.
        if progress.step not in storage.rungs:
            return False
        with storage.reading():
            return storage.should_stop(progress)

    with caller_device():
        trial = run_trial(trial, objective, save_and_decide)
    with storage.writing():
        return storage.save(trial) if trial.id in storage.pending else trial


def _stop_if_broken(storage: SQLiteStorage, initial: int, cause: Exception) -> None:
    with storage.reading():
        monitor = FailureMonitor(storage.site, initial, storage.budget)
        for _, trial in sorted(storage.finished.items()):
            if not trial.imported:
                monitor.add(trial)
        monitor.check(lambda: as_trials(storage.finished), cause)
