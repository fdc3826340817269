"""The interface of a scheduler."""

from abc import ABC, abstractmethod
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

        Args:
            trial: It has `step`, `params`, `source`, and `scores`: a tuple with each
                objective's latest value.
            history: The site's finished trials. `history.scores_at(step)` lists the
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


def should_stop(
    scheduler: Scheduler, history: History, budget: int, trial: TrialRecord
) -> bool:
    """Ask a scheduler about a trial, if the trial is at one of its rungs.

    Args:
        budget: The steps that the site's other trials have left unspent.
    """
    if trial.step not in scheduler.rungs(trial.objective.full_cost):
        return False
    decision = scheduler.decide(trial, history, budget - trial.step)
    name = f"the decision of {type(scheduler).__name__}"
    return check.one_of(name, decision, ("continue", "stop")) == "stop"
