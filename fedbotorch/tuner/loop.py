"""One worker's loop of ask, run and tell."""

import logging
import traceback
from collections.abc import Callable
from typing import Any

from fedbotorch.devices import caller_device
from fedbotorch.trials import TrialRecord
from fedbotorch.trials.failures import FailureMonitor
from fedbotorch.trials.running import run_trial
from fedbotorch.tuner.storage import SQLiteStorage, as_trials
from fedbotorch.tuner.workers import Workers

logger = logging.getLogger("fedbotorch.tuner")

Objective = Callable[[dict[str, Any]], Any]
# A trial fails once this many workers have died in it without finishing a new step.
_MAX_ATTEMPTS = 2


class Loop:
    """Runs a site's trials as one new worker. If it dies, the next takes its trial.

    Args:
        ask: Stores a new pending trial for the worker of the given name.
        initial: The federation's number of initial trials.
    """

    def __init__(
        self,
        storage: SQLiteStorage,
        workers: Workers,
        ask: Callable[[str], TrialRecord],
        initial: int,
    ) -> None:
        self._storage, self._workers = storage, workers
        self._ask, self._initial = ask, initial
        self._errors: dict[int, Exception] = {}

    def run(self, objective: Objective, until: float) -> None:
        """Ask, run and tell until the trials have cost `until` full trainings."""
        with self._storage.writing():
            self._workers.alive()
            worker = self._workers.start(is_optimizing=True)
        try:
            while trial := self._next_trial(worker.name, until):
                if trial.state == "pending":
                    trial = self._train(trial, objective)
                if trial.error is not None:
                    logger.info("trial %d failed", trial.id, exc_info=trial.error)
                    # Its frames may hold a model, and the next trial needs the memory.
                    traceback.clear_frames(trial.error.__traceback__)
                    self._errors[trial.id] = trial.error
                    self._stop_if_broken()
            if self._errors:
                self._stop_if_broken()
        finally:
            worker.end()

    def _next_trial(self, name: str, until: float) -> TrialRecord | None:
        """Return a dead worker's trial, or else a new one, or None if none is due."""
        storage, objective = self._storage, self._storage.objective
        with storage.writing():
            watched = [each for each in storage.pending.values() if each.worker]
            alive = self._workers.alive() if watched else set()
            orphans = [each.id for each in watched if each.worker not in alive]
            running = len(storage.pending) - len(orphans)
            spent = storage.paid + running * objective.full_cost
            has_enough = spent >= objective.steps_in(min(until, storage.budget))
            # An update may follow, so first find out whether the objective is broken.
            if has_enough and not (until and self._monitor().is_in_doubt):
                return None
            if not orphans:
                return self._ask(name) if storage.remaining else None
            trial = storage.pending[min(orphans)]
            if trial.attempts < _MAX_ATTEMPTS:
                return storage.save(
                    trial._replace(worker=name, attempts=trial.attempts + 1)
                )
            reason = "its process died, and so did the next"
            logger.warning("Trial %d failed: %s.", trial.id, reason)
            return storage.save(trial.failed(reason, ChildProcessError(reason)))

    def _train(self, trial: TrialRecord, objective: Objective) -> TrialRecord:
        """Run a trial, and store each step as it comes."""
        storage = self._storage
        try:
            with caller_device():
                trial = run_trial(trial, objective, self._save_and_decide)
        except (Exception, KeyboardInterrupt):
            # Ctrl-C, or an error of the store or scheduler, is not the setting's fault.
            with storage.writing():
                if (stored := storage.pending.get(trial.id)) is not None:
                    storage.save(stored._replace(attempts=stored.attempts - 1))
            raise
        with storage.writing():
            return storage.save(trial) if trial.id in storage.pending else trial

    def _save_and_decide(self, trial: TrialRecord) -> bool:
        with (storage := self._storage).writing():
            # Someone may have told or abandoned the trial meanwhile.
            if (stored := storage.pending.get(trial.id)) is None:
                return True
            if trial.step > stored.step:
                storage.save(trial._replace(attempts=1))
        # The step is committed first, so that a scheduler's error cannot lose it.
        if trial.step not in storage.rungs:
            return False
        with storage.reading():
            return storage.should_stop(trial)

    def _monitor(self) -> FailureMonitor:
        storage = self._storage
        monitor = FailureMonitor(storage.site, self._initial, storage.budget)
        for trial in storage.finished.values():
            if not trial.imported:
                monitor.add(trial)
        return monitor

    def _stop_if_broken(self) -> None:
        """Give a broken objective's trials back to the budget, and raise."""
        with (storage := self._storage).writing():
            monitor = self._monitor()
            if not monitor.is_broken(not (storage.remaining or storage.pending)):
                return
            error = monitor.error(as_trials(storage.finished))
            for trial in monitor.failures:
                storage.withdraw(trial)
        causes = (self._errors.get(trial.id) for trial in monitor.failures)
        raise error from next(filter(None, causes), None)
