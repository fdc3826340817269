"""One worker's loop of ask, run and tell."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from fedbotorch.devices import caller_device
from fedbotorch.schedulers.base import new_rungs
from fedbotorch.trials import Trial, TrialRecord, directories
from fedbotorch.trials.failures import FailureMonitor
from fedbotorch.trials.running import Caller, run_trial
from fedbotorch.tuner.backlog import Backlog
from fedbotorch.tuner.dispatch import Dispatcher
from fedbotorch.tuner.storage import as_trials

logger = logging.getLogger("fedbotorch.tuner")

Objective = Callable[..., Any]


class Loop:
    """Runs a site's trials as one new worker. If it dies, the next takes its trial.

    The arguments are those of `Tuner.optimize`, but a callback takes the trial alone.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        objective: Objective,
        resume: bool,
        keep: int | None,
        callbacks: Sequence[Callable[[Trial], object]],
    ) -> None:
        self._dispatcher, self._storage = dispatcher, dispatcher.storage
        self._objective, self._resume = Caller(objective, resume), resume
        self._keep, self._callbacks = keep, callbacks
        self._errors: dict[int, Exception] = {}

    def run(self, until: float, poll: Callable[[], None]) -> None:
        """Ask, run and tell until the trials have cost `until` full trainings.

        Args:
            poll: Is called before each trial, and after the last.
        """
        workers = self._dispatcher.workers
        with self._storage.writing():
            workers.alive()
            worker = workers.start(is_optimizing=True)
        try:
            while True:
                poll()
                if not (trial := self._next_trial(worker.name, until)):
                    break
                if trial.state == "pending" and not (trial := self._train(trial)):
                    continue
                for callback in self._callbacks:
                    with caller_device():
                        callback(trial.to_trial())
                if trial.error is not None:
                    logger.info("trial %d failed", trial.id, exc_info=trial.error)
                    self._errors[trial.id] = trial.error
                    self._stop_if_broken()
                self._remove_surplus()
            if self._errors:
                self._stop_if_broken()
            self._remove_surplus()
        finally:
            worker.end()

    def _next_trial(self, name: str, until: float) -> TrialRecord | None:
        """Return a dead worker's trial, or else the next, or None if none is due."""
        storage, dispatcher = self._storage, self._dispatcher
        with storage.writing():
            orphans = dispatcher.orphans()
            spent = storage.paid + storage.reserved(storage.pending.values())
            spent -= storage.reserved(orphans)
            has_enough = spent >= storage.objective.steps_in(min(until, storage.budget))
            if has_enough and not self._is_unready(until):
                return None
            if orphans:
                return dispatcher.adopt(orphans[0], name, self._resume)
            return dispatcher.start(name, self._resume) if storage.remaining else None

    def _is_unready(self, until: float) -> bool:
        """Tell whether an update that followed now would be wasted."""
        federation = (engine := self._dispatcher.engine).federation
        # A failure costs more than a screened trial, but a ballot needs all of those.
        may_lack_trials = (
            federation.steps
            and federation.has_ballots
            and any(each.is_reached(until) for each in federation.rounds)
        )
        if may_lack_trials and engine.is_starting(self._storage.history):
            return True
        return bool(until) and self._monitor().is_in_doubt

    def _train(self, trial: TrialRecord) -> TrialRecord | None:
        """Run a trial and store each step. Return None if someone else has ended it."""
        backlog = Backlog(trial, self._storage.store.path is not None)
        backlog.clear()

        def save(trial: TrialRecord) -> bool:
            return backlog.defers(trial) or self._commit(backlog, trial)

        try:
            with caller_device():
                trial = run_trial(trial, self._objective, self._should_stop, save)
        except BaseException as error:
            # Ctrl-C, or an error of the store or scheduler, is not the setting's fault.
            is_excused = isinstance(error, Exception | KeyboardInterrupt)
            self._commit(backlog, backlog.trial, is_excused)
            raise
        return trial if self._commit(backlog, trial) else None

    def _commit(
        self, backlog: Backlog, trial: TrialRecord, is_excused: bool = False
    ) -> bool:
        """Store a trial, or return False if someone has told or abandoned it."""
        with (storage := self._storage).writing():
            stored = storage.pending.get(trial.id)
            if stored is None or stored.worker != trial.worker:
                return False
            attempts = 1 if trial.step > stored.step else stored.attempts
            storage.save(trial._replace(attempts=attempts - is_excused))
        backlog.clear()
        return True

    def _should_stop(self, trial: TrialRecord) -> bool:
        # The step is saved first, so that a scheduler's error cannot lose it.
        if not new_rungs(self._storage.rungs, trial):
            return False
        with self._storage.reading():
            return self._storage.should_stop(trial)

    def _remove_surplus(self) -> None:
        if self._keep is None:
            return
        # A paused trial stops for good before its checkpoint goes.
        with (storage := self._storage).writing():
            storage.history.running = dict(storage.pending)
            is_over = not (storage.remaining or storage.pending)
            surplus = directories.surplus(
                storage.finished, storage.history, self._keep, is_over
            )
            for trial in surplus:
                if storage.finished[trial.id].is_paused:
                    storage.save(trial)
        directories.remove(surplus)

    def _monitor(self) -> FailureMonitor:
        return self._storage.monitor(self._dispatcher.engine.federation.initial)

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
