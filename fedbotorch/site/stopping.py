"""The scores that a new trial must reach on the way, or be stopped."""

import math
from collections.abc import Sequence

import numpy as np

from fedbotorch.site.history import History, Point
from fedbotorch.trial import Course
from fedbotorch.trial.goal import Goal, Vector, beats, screening_cost, unbeaten

# The share of trials that go on at each rung, where early scores are reliable.
_KEPT = (0.12, 0.4)
# Below the first correlation with final scores all go on, and above the second only
# that share.
_USELESS, _RELIABLE = 0.2, 0.55


def course(goal: Goal, history: History, left: int) -> Course:
    """Successive halving, as far as the site's own curves bear it out.

    Args:
        left: The steps in the budget, those of this trial included.
    """
    bars: list[tuple[int, Vector]] = []
    for step, kept in zip(goal.rungs, _KEPT, strict=False):
        # What is saved must pay for another training.
        if left - step >= goal.full:
            trust = (history.reliability(step) - _USELESS) / (_RELIABLE - _USELESS)
            if trust > 0:
                share = 1 - (1 - kept) * min(trust, 1)
                bars += [(step, bar) for bar in _bars(history, step, share)]
    return Course(goal, bars)


def screening(goal: Goal, left: int) -> Course:
    """An initial trial's, which stops at the first rung whatever its score."""
    if screening_cost(goal.steps) == 1 or left - goal.rungs[0] < goal.full:
        return Course(goal)
    return Course(goal, [(goal.rungs[0], (math.inf,) * len(goal.signs))])


def promoted(history: History, standings: Sequence[float]) -> Point | None:
    """The point of the trial that stands best, if it was stopped and not tried again.

    Args:
        standings: Of the finished trials, with -inf for a failed one.
    """
    best = list(history.measurements)[int(np.argmax(standings))]
    x = history.stopped.get(best)
    return x if x is not None and history.count(x) == 1 else None


def _bars(history: History, step: int, share: float) -> list[Vector]:
    """The best scores at `step` that are outside the leading `share`, or end it.

    None lies above the score there of a trial that turned out best.
    """
    count, estimates = history.objectives, history.estimates()
    rivals = [
        (each.curve[step][:count], each.final and each.final[:count])
        for key, each in history.measurements.items()
        if step in each.curve
        and not any(margin < 0 for margin in (each.final or estimates[key])[count:])
    ]
    front = unbeaten(final for _, final in rivals if final)
    leaders = [early for early, final in rivals if final in front]
    if not leaders:
        return []
    scores = [early for early, _ in rivals]
    return unbeaten(
        early
        for early, place in zip(scores, _places(scores), strict=True)
        if place >= math.ceil(share * len(scores))
        and not any(beats(early, leader) for leader in leaders)
    )


def _places(scores: Sequence[Vector]) -> list[int]:
    """For each, how many are at least as good in every objective."""
    table = np.array(scores)
    return (table[None] >= table[:, None]).all(-1).sum(-1).tolist()
