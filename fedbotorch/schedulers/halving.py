"""The default scheduler."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedbotorch.schedulers.base import Decision, Scheduler
from fedbotorch.trials import History, TrialRecord
from fedbotorch.trials.objective import Vector, dominates, pareto_front

# The rungs come after a ninth and after a third of the steps.
_RUNG_DIVISORS = (9, 3)
# The share of trials that go on at each rung, where early scores are reliable.
_KEPT = (0.12, 0.4)
# Below the first correlation with final scores all trials go on, and above the second
# only that share.
_USELESS, _RELIABLE = 0.2, 0.55
# Initial trials are screened if the first rung comes within this share of the steps.
_MAX_SCREENING_COST = 1 / 4


@dataclass(frozen=True)
class SuccessiveHalving(Scheduler):
    """Stops a trial that ranks below the site's best 12% or 40% at one of two rungs.

    Fewer trials are stopped where the site's early scores have predicted its final ones
    badly. The initial trials all stop at the first rung, and a stopped trial that
    looks best of all runs again in full. See [the rule](training.md#early-stopping).

    Examples:
        >>> fb.SuccessiveHalving().rungs(27)
        [3, 9]
    """

    def rungs(self, steps: int) -> list[int]:
        return sorted({math.ceil(steps / each) for each in _RUNG_DIVISORS} - {steps})

    def decide(self, trial: TrialRecord, history: History, steps_left: int) -> Decision:
        steps = trial.objective.full_cost
        # Stopping is pointless unless the rest of the budget pays for another training.
        if trial.source in ("start", "promoted") or steps_left < steps:
            return "continue"
        rung = self.rungs(steps).index(trial.step)
        if trial.source == "initial":
            return "stop" if rung == 0 and screening_cost(steps) < 1 else "continue"
        trust = (history.correlation(trial.step) - _USELESS) / (_RELIABLE - _USELESS)
        if trust <= 0:
            return "continue"
        share = 1 - (1 - _KEPT[rung]) * min(trust, 1)
        thresholds = _thresholds(history, trial.step, share)
        is_behind = any(dominates(each, trial.scores) for each in thresholds)
        return "stop" if is_behind else "continue"

    def promote(self, history: History, scores: Sequence[float]) -> int | None:
        best = list(history.measurements)[scores.index(max(scores))]
        is_stopped = best in history.stopped
        return (
            best if is_stopped and history.count(history.stopped[best]) == 1 else None
        )


def screening_cost(steps: int) -> float:
    """Return the share of a full training that an initial trial runs."""
    rungs = SuccessiveHalving().rungs(steps)
    share = rungs[0] / steps if rungs else 1.0
    return share if share <= _MAX_SCREENING_COST else 1.0


def _thresholds(history: History, step: int, share: float) -> list[Vector]:
    """Return the scores at `step` that mark the end of the leading `share` of trials.

    No threshold lies above the score there of a trial that turned out best. Trials that
    break a limit do not count.
    """
    import numpy as np

    count, estimates = history.objectives, history.estimates()
    trials = [
        (each.curve[step][:count], each.final and each.final[:count])
        for key, each in history.measurements.items()
        if step in each.curve
        and not any(margin < 0 for margin in (each.final or estimates[key])[count:])
    ]
    front = pareto_front(final for _, final in trials if final)
    winners = [early for early, final in trials if final in front]
    if not winners:
        return []
    table = np.array([early for early, _ in trials])
    # A trial's rank is the number of trials that are as good in every objective.
    ranks = (table[None] >= table[:, None]).all(-1).sum(-1)
    return pareto_front(
        early
        for (early, _), rank in zip(trials, ranks, strict=True)
        if rank >= math.ceil(share * len(trials))
        and not any(dominates(early, winner) for winner in winners)
    )
