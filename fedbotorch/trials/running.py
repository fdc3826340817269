"""Running the user's objective."""

import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FedBoTorchError
from fedbotorch.trials.failures import with_exception
from fedbotorch.trials.record import TrialRecord, logger
from fedbotorch.trials.relay import Address, Relay
from fedbotorch.trials.running_trial import RunningTrial
from fedbotorch.trials.values import Value, as_value, why_unusable

Question = Callable[[TrialRecord], bool]


class Run:
    """One call of the objective: what it has reported, and what it was answered.

    Attributes:
        trial: Its latest record. That is pending, or failed by a report.
        fault: An error that is not the setting's, such as the store's or the
            scheduler's. It stops the whole loop, even if the objective catches it.
    """

    def __init__(
        self, trial: TrialRecord, should_stop: Question, save: Question, resume: bool
    ) -> None:
        self._should_stop, self._save = should_stop, save
        self.trial = trial if resume else trial._replace(result=None)
        self.step = trial.step if resume else 0
        self.is_stopping = False
        self.fault: Exception | None = None
        # The last report, if it redid a step. The model that is saved earned this one.
        self._redone: list[Value | None] = []
        self._has_warned = self._has_ended = False
        self._lock = threading.RLock()
        self._relay: Relay | None = None

    @property
    def progress(self) -> tuple[int, Value | None, bool]:
        """The running trial's `step`, `score` and `paused`."""
        trial = self.trial
        return self.step, trial.result, self._is_stopped and trial.resumable

    @property
    def _is_stopped(self) -> bool:
        trial = self.trial
        is_unfinished = trial.state == "pending" and not trial.has_run_in_full
        return self.is_stopping and is_unfinished

    def call(self, name: str, *arguments: Any) -> tuple[Any, Any]:
        """Call `report` or `set_score` from any thread, and add the progress."""
        with self._lock:
            if self._has_ended:
                raise FedBoTorchError(f"trial {self.trial.id} has ended")
            return getattr(self, name)(*arguments), self.progress

    def report(self, step: int, value: Value | None) -> bool:
        if self.trial.state != "pending":
            return False
        self.step = self._guarded(self.trial.objective.checked_step, step)
        if self.trial.has_reached(step):
            self._redone = [value]
            self._has_warned = self._has_warned or self.trial.warn_if_dropped(
                step, value
            )
        else:
            self._redone = []
            self._take(value, lambda trial: trial.with_report(step, value))
            if self.trial.state != "pending":
                return False
            self._store()
            self.is_stopping = self.is_stopping or self._guarded(
                self._should_stop, self.trial
            )
        return not self.is_stopping and step < (self.trial.objective.steps or step + 1)

    def set_score(self, value: Value | None) -> None:
        if why_unusable(self.trial.objective, value):
            check.refuse("the score", "finite", value)
        if self.trial.state == "pending":
            self.trial = self.trial._replace(result=value)
            self._store()

    def follow(self, values: Iterator[Any]) -> Any:
        """Report what a generator yields, and return what it returns."""
        try:
            # After its last step it runs on, so that it can save its model.
            while self.trial.state == "pending" and not self._is_stopped:
                value = as_value(next(values))
                self.call("report", self.step + 1, value)
        except StopIteration as end:
            return end.value
        finally:
            getattr(values, "close", lambda: None)()
        return None

    def ended(self, returned: Any) -> TrialRecord:
        """Return the finished trial, given what the objective returned."""
        trial = self.trial
        if trial.state != "pending":
            return trial
        if self._is_stopped:
            return trial._replace(state="stopped")
        given = as_value(returned), trial.result
        scores = [*(each for each in given if each is not None), *self._redone]
        if trial.reports and not scores:
            return trial.completed()
        score = scores[0] if scores else None
        self._take(score, lambda trial: trial.with_result(score))
        return self.trial

    def listen(self) -> Address | None:
        """Take calls from other processes too, and return the address for them."""
        with self._lock:
            if self._has_ended:
                return None
            self._relay = self._relay or Relay(self.call)
            return self._relay.address

    def close(self) -> None:
        with self._lock:
            self._has_ended = True
        if self._relay is not None:
            self._relay.close()

    def _take(
        self, value: Value | None, change: Callable[[TrialRecord], TrialRecord]
    ) -> None:
        try:
            self.trial = change(self.trial)
        except ArgumentError:
            self.trial = self.trial.with_metrics(value)
            raise

    def _store(self) -> None:
        if not self._guarded(self._save, self.trial):
            self.is_stopping = True

    def _guarded(self, function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return function(argument)
        except Exception as error:
            self.fault = error
            raise


def run_trial(
    trial: TrialRecord,
    objective: Callable[[dict[str, Any], RunningTrial], Any],
    should_stop: Question,
    save: Question = lambda trial: True,
) -> TrialRecord:
    """Run a pending trial until it ends or pauses. An exception fails the trial.

    A trial that is not resumable starts again from its first step, and the steps that
    it has already reported stand.

    Args:
        should_stop: It is called after each new step.
        save: It is called after each change, and tells whether the trial is still ours.
    """
    # A crash may have come between a step's report and the decision about it.
    if trial.step and should_stop(trial):
        return trial._replace(state="stopped")
    run, is_generator = Run(trial, should_stop, save, trial.resumable), False
    try:
        # The copy keeps an objective that pops its arguments from changing the record.
        returned = objective(dict(trial.params), RunningTrial(run))
        if is_generator := bool(trial.objective.steps) and isinstance(
            returned, Iterator
        ):
            returned = run.follow(returned)
        finished = run.ended(returned)
    except Exception as error:
        returned, finished = None, run.trial
        if run.fault is None:
            finished = with_exception(finished, error)
            if is_generator:
                finished = finished._replace(paid=finished.step + 1)
            if trial.resumable and 0 < trial.step == finished.step:
                logger.warning(f"Trial {trial.id} did not resume: {finished.reason}")
    finally:
        run.close()
    if run.fault is not None:
        raise run.fault
    return finished


class Caller:
    """Calls an objective, with the running trial if it has a parameter named `trial`.

    Args:
        resume: Whether the objective should go on from checkpoints.
    """

    def __init__(self, objective: Callable[..., Any], resume: bool) -> None:
        self.objective = objective
        try:
            parameters = list(inspect.signature(objective).parameters.values())
        except ValueError:
            parameters = []
        # A parameter with a default other than None is the user's own.
        self._takes_trial = any(
            each.name == "trial"
            and (each.default is None or each.default is each.empty)
            for each in parameters
        )
        self._required = [
            each.name
            for each in parameters
            if each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty
        ]
        if check.instance("resume", resume, bool) and not self._takes_trial:
            raise ArgumentError(
                "resume=True needs an objective with a parameter named `trial`, whose "
                "step and directory say where to go on"
            )

    def __call__(self, *arguments: Any) -> Any:
        """Take the objective's usual arguments, and then the running trial."""
        *usual, trial = arguments
        if not self._takes_trial:
            return self.objective(*usual)
        if "trial" not in self._required:
            return self.objective(*usual, trial=trial)
        usual.insert(self._required.index("trial"), trial)
        return self.objective(*usual[: len(self._required)])
