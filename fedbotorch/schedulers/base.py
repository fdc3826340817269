"""The interface of a scheduler."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal

from fedbotorch import checks as check
from fedbotorch.trials import History, TrialRecord

Decision = Literal["continue", "stop"]


class Scheduler(ABC):
    """Decides, from a trial's scores so far, whether its training goes on.

    It is a site's own choice, outside the fingerprint, and acts only in a federation
    with `steps`. It holds settings and no state. Higher scores are better.

    Examples:
        >>> class StopAtOnce(fb.Scheduler):
        ...     def decide(self, trial, history, steps_left):
        ...         return "stop"
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 1, 2, privacy=None, steps=3)
        >>> tuner = fb.Tuner(federation, "0", scheduler=StopAtOnce())
        >>> tuner.report(tuner.ask(), 1, 0.5)
        False
    """

    @abstractmethod
    def decide(self, trial: TrialRecord, history: History, steps_left: int) -> Decision:
        """Return `"continue"` or `"stop"` for a trial that has just reached a rung.

        With `resume=True` a stop is a pause, which `resume` may end.

        Args:
            trial: It has `params`, `source`, `resumable`, the rung as its `step`, and
                `scores`: a tuple with each objective's first value at or past the rung.
            history: The site's other trials. `history.scores_at(step)` lists the
                scores of those that reached a rung.
            steps_left: What is left of the site's budget if the trial stops now.
        """

    def rungs(self, steps: int) -> Sequence[int]:
        """List the steps after which to call `decide`: by default all but the last."""
        return range(1, steps)

    def promote(self, history: History, scores: Sequence[float]) -> int | None:
        """Return the id of a stopped trial whose setting should run next, or None.

        Args:
            scores: One for each of `history.measurements`. A stopped trial has an
                estimate of its final score, and a failed one has minus infinity.
        """
        return None

    def resume(
        self, history: History, scores: Sequence[float], steps: int
    ) -> int | None:
        """Return one of `history.paused` to go on next, or None for a new trial.

        It is asked with `resume=True`, and by default follows `promote`.

        Args:
            scores: As for `promote`.
            steps: The length of a full training.
        """
        trial = self.promote(history, scores)
        return trial if trial in history.paused else None


def ordered_rungs(scheduler: Scheduler, steps: int) -> Sequence[int]:
    rungs = scheduler.rungs(steps)
    # A range may be millions of steps long.
    return rungs if isinstance(rungs, range) and rungs.step > 0 else sorted(rungs)


def new_rungs(rungs: Sequence[int], trial: TrialRecord) -> Sequence[int]:
    """Return the rungs that a trial's last report reached, and that are undecided."""
    if not trial.objective.steps or trial.has_run_in_full:
        return ()
    decided = max(trial.reports.step(-2), trial.resumed_at)
    return rungs[bisect_right(rungs, decided) : bisect_right(rungs, trial.step)]


def should_stop(
    scheduler: Scheduler,
    rungs: Sequence[int],
    history: History,
    budget: int,
    trial: TrialRecord,
) -> bool:
    """Ask a scheduler about each rung that a trial has just reached or passed.

    Args:
        budget: The steps that the site's other trials have left unspent.
    """
    name = f"the decision of {type(scheduler).__name__}"
    decisions = (
        scheduler.decide(trial._replace(step=rung), history, budget - trial.step)
        for rung in new_rungs(rungs, trial)
    )
    return any(check.one_of(name, d, ("continue", "stop")) == "stop" for d in decisions)
