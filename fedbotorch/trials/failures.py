"""Telling a broken objective from one that raises only for some settings."""

import gc
import math
import traceback

from fedbotorch.errors import ObjectiveError
from fedbotorch.trials.record import TrialRecord

# A run of failures shows a broken objective at a length between these two.
_SHORTEST_RUN, _LONGEST_RUN = 5, 20
# Between them, the run must be this unlikely at the site's earlier rate of failures.
_BAD_LUCK = 1e-4
_NOTE = "The objective raised it here:\n"


class FailureMonitor:
    """Follows one site's finished trials, and keeps its latest run of exceptions.

    A run ends when a trial gets as far without raising. It also ends when another type
    of exception comes, unless no trial has ever got that far.

    Args:
        initial: The federation's initial trials. An objective that has never worked
            gets at least that many, within the site's `budget`.
        sites: How many sites are watched at once, and so could be unlucky.

    Attributes:
        failures: The trials of the run.
    """

    def __init__(self, site: str, initial: int, budget: int, sites: int = 1) -> None:
        self._site, self._initial, self._budget = site, initial, budget
        self._bad_luck = _BAD_LUCK / sites
        self._trials = self._raised = self._furthest = 0
        self._last_raised = False
        self.failures: list[TrialRecord] = []

    def add(self, trial: TrialRecord) -> None:
        self._trials += 1
        self._last_raised = trial.error is not None
        if not self._last_raised:
            self._furthest = max(self._furthest, _reached(trial))
            self.failures = [t for t in self.failures if _reached(t) > _reached(trial)]
            return
        self._raised += 1
        self.failures = [
            each
            for each in (*self.failures, trial)
            if _reached(each) > self._furthest or _cause(each) == _cause(trial)
        ]

    @property
    def is_in_doubt(self) -> bool:
        """Whether the latest trials raised, as a broken objective's might."""
        return self._last_raised and (len(self.failures) > 1 or not self._furthest)

    def is_broken(self, is_over: bool = False) -> bool:
        """Judge the run. If the budget `is_over`, it cannot grow, so less will do."""
        run = len(self.failures)
        if all(_reached(each) > self._furthest for each in self.failures):
            enough = 2 if is_over else max(self._initial, _SHORTEST_RUN)
            return run >= min(enough, self._budget)
        rate = (self._raised - run + 1) / (self._trials - run + 2)
        enough = 0 if is_over else math.ceil(math.log(self._bad_luck, rate))
        return run >= min(max(enough, _SHORTEST_RUN), _LONGEST_RUN)

    def error(self, result: object) -> ObjectiveError:
        return ObjectiveError(
            f"the objective raised in {len(self.failures)} trials in a row at site "
            f"{self._site!r}, first {self.failures[0].reason}",
            result,
        )


def with_exception(trial: TrialRecord, error: Exception) -> TrialRecord:
    """Fail a trial by an exception, and let go of the objects that this refers to.

    Its frames may hold a model, and the next trial needs the memory. So its traceback
    and its causes become a note.
    """
    reason = f"{type(error).__name__}: {error}"
    notes = getattr(error, "__notes__", [])
    vars(error)["__notes__"] = [n for n in notes if not str(n).startswith(_NOTE)]
    error.add_note(_NOTE + "".join(traceback.format_exception(error)).rstrip())
    _release(error)
    # Cycles often hold a model, but collecting them is too slow for every failure.
    if "memory" in reason.lower():
        gc.collect()
    return trial.failed(reason, error)


def _release(error: BaseException) -> None:
    # A frozen dataclass would refuse a plain assignment.
    for name in ("__traceback__", "__cause__", "__context__"):
        object.__setattr__(error, name, None)
    if isinstance(error, AttributeError):
        error.obj = None
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            _release(each)
    for each in error.args:
        if isinstance(each, BaseException):
            _release(each)


def _reached(trial: TrialRecord) -> int:
    return trial.objective.full_cost if trial.paid is None else trial.paid


def _cause(trial: TrialRecord) -> str:
    """Return the exception's type, since its text often differs between trials."""
    return str(trial.reason).partition(":")[0]
