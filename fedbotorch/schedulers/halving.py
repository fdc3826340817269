"""The default scheduler."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from fedbotorch.schedulers.base import Decision, Scheduler
from fedbotorch.trials import History, TrialRecord
from fedbotorch.trials.objective import Vector, dominates, pareto_front

# The rungs come after a ninth and after a third of the steps.
_RUNG_DIVISORS = (9, 3)
# The share of trials that go on at each rung, where early scores are reliable.
_KEPT = (0.12, 0.4)
# Below the first correlation with final scores all trials go on, and above the second
# only that share.
_CORRELATIONS = (0.2, 0.55)
# Initial trials are screened if the first rung comes within this share of the steps.
_MAX_SCREENING_COST = 1 / 4
# The share and the correlations where trials pause, and so get further chances.
_KEPT_WITH_PAUSES, _CORRELATIONS_WITH_PAUSES = 0.2, (-0.1, 0.45)
# At this cost in trainings the leader resumes, so that a site soon has a result.
_FIRST_RESULT_COST = 1.9


@dataclass(frozen=True)
class SuccessiveHalving(Scheduler):
    """Stops a trial that ranks below the site's best 12% or 40% at one of two rungs.

    The [rungs](training.md#early-stopping) come after a ninth and after a third of the
    steps. The initial trials all stop at the first. A later trial continues if it is in
    the site's best 12% at the first rung and its best 40% at the second, or is as good
    as the best complete trial was there. With `resume=True`, it is paused unless it is
    in the best fifth at its rung, and resumes as soon as it is. Other workers' running
    trials count in these ranks, and no trial resumes while they finish the screening.

    Those shares apply where early scores are reliable. A site estimates how its early
    scores correlate with its final ones, from the order of its complete trials and from
    early leaders that ended badly. The lower the correlation, the more trials continue.

    A stopped trial enters the model with an estimate of its final score: its last
    score, plus a low quantile of what other trials gained after that step. The lower
    the correlation, the more noise the model assumes in that estimate. Whenever a
    stopped trial has the best estimate of all trials, it resumes, or its setting runs
    again in full. Trials that are expected to meet the limits come first in that order.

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
        if trial.resumable:
            vectors = history.vectors_at(trial.step)
            vectors[trial.id] = trial.vector_at(trial.step)
            leads = trial.id in _leaders(history, trial.step, vectors)
            return "continue" if leads else "stop"
        share = _share(_KEPT[rung], history.correlation(trial.step), *_CORRELATIONS)
        if share == 1:
            return "continue"
        thresholds = _thresholds(history, trial.step, share)
        is_behind = any(dominates(each, trial.scores) for each in thresholds)
        return "stop" if is_behind else "continue"

    def promote(self, history: History, scores: Sequence[float]) -> int | None:
        standings = _standings(history, scores)
        best = max(standings, key=standings.__getitem__)
        is_stopped = best in history.stopped
        return (
            best if is_stopped and history.count(history.stopped[best]) == 1 else None
        )

    def resume(
        self, history: History, scores: Sequence[float], steps: int
    ) -> int | None:
        last = max(rungs := self.rungs(steps), default=1)
        standings = _standings(history, scores)
        stops = {key: max(history.measurements[key].curve) for key in history.stopped}
        # Trials that have got further come first.
        paused = sorted(
            history.paused, key=lambda t: (stops[t], standings[t]), reverse=True
        )
        if any(each.final for each in history.measurements.values()):
            otherwise = super().resume(history, scores, steps)
        else:
            otherwise = None
            running = {key: t.step for key, t in history.running.items()}
            if sum((stops | running).values()) >= _FIRST_RESULT_COST * steps:
                # It must beat any trial that other workers are training to its end.
                rivals = (key for key, step in running.items() if step >= last)
                vectors = history.vectors_at(stops[first := paused[0]])
                if all(dominates(vectors[first], vectors[key]) for key in rivals):
                    return first
            elif any(map(_is_being_screened, history.running.values())):
                # The best of a half-finished screening is not worth a whole training.
                return None
        leaders = {n: _leaders(history, n, history.vectors_at(n)) for n in rungs}
        return next((t for t in paused if t in leaders.get(stops[t], ())), otherwise)


def screening_cost(steps: int) -> float:
    """Return the share of a full training that an initial trial runs."""
    rungs = SuccessiveHalving().rungs(steps)
    share = rungs[0] / steps if rungs else 1.0
    return share if share <= _MAX_SCREENING_COST else 1.0


def _is_being_screened(trial: TrialRecord) -> bool:
    return trial.source == "initial" and not trial.resumed_at


def _standings(
    history: History, scores: Sequence[float]
) -> dict[int, tuple[bool, float]]:
    """Return whether each finished trial seems to meet the limits, and then its score.

    The score alone may favour a trial that breaks a limit, and so can never be best.
    """
    standings, estimates = {}, history.estimates()
    for (key, each), score in zip(history.measurements.items(), scores, strict=True):
        final = each.final or estimates.get(key)
        standings[key] = final is not None and _meets_limits(history, final), score
    return standings


def _meets_limits(history: History, vector: Vector) -> bool:
    return not any(margin < 0 for margin in vector[history.objectives :])


def _share(kept: float, correlation: float, useless: float, reliable: float) -> float:
    """Return the share of trials that go on, which grows as early scores say less."""
    trust = (correlation - useless) / (reliable - useless)
    return 1 - (1 - kept) * min(max(trust, 0), 1)


def _leaders(history: History, step: int, vectors: dict[int, Vector]) -> set[int]:
    """Return the trials that have earned going on from a rung where trials pause.

    A trial is behind those that are as good in every objective, and behind all that
    meet the limits if it does not. Of equal trials the older one is ahead.
    """
    import numpy as np

    if not (trials := sorted(vectors)):
        return set()
    table = np.array([vectors[each] for each in trials])
    scores, margins = np.hsplit(table, [history.objectives])
    as_good = (scores[None] >= scores[:, None]).all(-1)
    meets = np.logical_not((margins < 0).any(-1))
    is_ahead = as_good & (~as_good.T | np.tri(len(trials), dtype=bool))
    is_ahead = np.where(meets[None] == meets[:, None], is_ahead, meets[None])
    correlation = history.correlation(step)
    share = _share(_KEPT_WITH_PAUSES, correlation, *_CORRELATIONS_WITH_PAUSES)
    return set(compress(trials, is_ahead.sum(-1) <= share * len(trials) + 1e-6))


def _thresholds(history: History, step: int, share: float) -> list[Vector]:
    """Return the scores at `step` that mark the end of the leading `share` of trials.

    No threshold lies above the score there of a trial that turned out best. Trials that
    break a limit do not count, and those that other workers are running do.
    """
    import numpy as np

    count, estimates = history.objectives, history.estimates()
    trials = [
        (each.curve[step][:count], each.final and each.final[:count])
        for key, each in history.measurements.items()
        if step in each.curve and _meets_limits(history, each.final or estimates[key])
    ]
    running = (t for key, t in history.running.items() if key not in history.stopped)
    vectors = (each.vector_at(step) for each in running if each.step >= step)
    trials += [(v[:count], None) for v in vectors if _meets_limits(history, v)]
    front = pareto_front(final for _, final in trials if final)
    winners = [early for early, final in trials if final in front]
    # A site needs a complete trial, so none stops unless another may become one.
    if not trials or not (winners or history.running):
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
