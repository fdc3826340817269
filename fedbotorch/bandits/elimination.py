"""The rules of private elimination, for the simulator and for `Agent` alike.

At fixed counts of an arm's pulls, the rungs, an agent releases a record: the noised sum
of the rewards since the last rung. Decisions depend on the members' records alone.

The best arm is dropped only if some other arm, `LEAD` rungs above it, leads it by the
margin at some epoch. The rungs are fixed, so these are (arms − 1) · epochs tests on
samples of fixed sizes, whatever was pulled when. Together they risk δ = 1 / horizon.
"""

import bisect
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch

from fedbotorch.bandits.settings import MAX_HORIZON, Settings
from fedbotorch.privacy import laplace

GROWTH = Fraction(3, 2)
# Pulls of the best arm cost no regret, so the leader runs this many rungs ahead.
LEAD = 6
# More pulls than any horizon has.
NEVER = 2**40
# Any tilt gives a valid Chernoff bound, so a grid costs only a little tightness.
_TILTS = np.geomspace(1e-7, 30, 400)
# The share of a test's δ that is spent on an interval for the leader's mean.
_INTERVAL_SHARE = 0.2


class Stage(NamedTuple):
    """The state of the elimination, given the records so far.

    Attributes:
        epoch: The rung at which the leader's rivals are tested next. At 0 there is no
            leader yet.
        needs: For each arm, the records that the next stage needs from every member.
    """

    epoch: int
    leader: int
    active: tuple[int, ...]
    needs: tuple[int, ...]

    @property
    def is_final(self) -> bool:
        return len(self.active) == 1


class Elimination:
    """Computes the rungs, the records and the stages for the given settings.

    Attributes:
        first: The stage before any record.
        rungs: An arm's pulls at its record 0, 1, 2 and so on, past the horizon.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        arms, horizon = settings.arms, settings.horizon
        self.first = Stage(0, 0, tuple(range(arms)), (1,) * arms)
        epochs = len(_rungs(1, horizon)) - 1
        self._delta = 1 / (horizon * max(arms - 1, 1) * epochs)

        def is_informative(pulls: int) -> bool:
            rungs = _rungs(pulls, 0, LEAD + 1)
            return self._margin(rungs, 1, len(settings.sites), 0.5) <= 0.5

        lowest = bisect.bisect(range(1, MAX_HORIZON), False, key=is_informative) + 1
        self.rungs = np.array(_rungs(lowest, horizon, LEAD + 1))

    def next_stage(
        self, stage: Stage, members: int, total: Callable[[int, int], int]
    ) -> Stage:
        """Return the stage after `stage`, once the records that it needs are held.

        `total(arm, rung)` is the sum of all members' first `rung` records of `arm`.
        """

        def mean(arm: int, rung: int) -> float:
            return total(arm, rung) / (laplace.UNITS * members * int(self.rungs[rung]))

        epoch, leader, active, needs = stage
        if epoch:
            ahead = mean(leader, epoch + LEAD)
            cutoff = ahead - self._margin(self.rungs.tolist(), epoch, members, ahead)
            active = tuple(k for k in active if k == leader or mean(k, epoch) >= cutoff)
        leader = max(active, key=lambda arm: mean(arm, needs[arm]))
        wanted = dict.fromkeys(active, epoch + 1) | {leader: epoch + 1 + LEAD}
        needs = tuple(max(need, wanted.get(arm, 0)) for arm, need in enumerate(needs))
        return Stage(epoch + 1, leader, active, needs)

    def caps(self, stage: Stage) -> np.ndarray:
        """Return the most pulls of each arm in a stage.

        The leader has no cap: an agent pulls it while it waits for the others' records.
        """
        caps = np.zeros(self.settings.arms, dtype=np.int64)
        caps[list(stage.active)] = self.rungs[stage.epoch] if stage.epoch else NEVER
        caps[stage.leader] = NEVER
        return caps

    def members(self, step: int, heard_at: np.ndarray, own: int) -> np.ndarray:
        """Return a mask of the sites whose last heartbeat is within the timeout."""
        members = heard_at >= step - self.settings.timeout
        members[own] = True
        return members

    def release(self, sums: np.ndarray, uniforms: torch.Tensor | None) -> np.ndarray:
        """Return the records for raw `sums` of rewards that are in no other record."""
        if self.settings.epsilon is None:
            return sums
        raw, epsilon = torch.from_numpy(sums).double(), Fraction(self.settings.epsilon)
        return laplace.release(raw, epsilon, uniforms).long().numpy()

    def _margin(self, rungs: list[int], epoch: int, members: int, mean: float) -> float:
        leader = Sample(members * rungs[epoch + LEAD], members * (epoch + LEAD))
        rival = Sample(members * rungs[epoch], members * epoch)
        return margin(leader, rival, mean, self.settings.epsilon, self._delta)


class PullOrder(NamedTuple):
    """Pulls the least-pulled arm that is below its cap. At least one cap is `NEVER`."""

    pulls: np.ndarray
    caps: np.ndarray

    def next_arm(self) -> int:
        return int(np.where(self.pulls < self.caps, self.pulls, NEVER).argmin())

    def after(self, steps: np.ndarray) -> np.ndarray:
        """Return the pulls after each of `steps` more steps, `len(steps) x arms`."""
        # Arms with the fewest pulls take turns, so they rise level by level. The set of
        # rising arms changes only at a corner: a level that is an arm's pulls or cap.
        corners = np.sort(np.concatenate(self))
        filled, rising = self._at(corners)
        spent = (filled - self.pulls).sum(-1)
        last = np.searchsorted(spent, steps, side="right") - 1
        rising = rising[last]
        rounds, rest = np.divmod(steps - spent[last], rising.sum(-1))
        extra = rising.cumsum(-1) <= rest[:, None]
        return filled[last] + rising * (rounds[:, None] + extra)

    def steps_to(self, counts: np.ndarray) -> np.ndarray:
        """Return the steps until each arm has each count, `counts x arms`, or NEVER."""
        filled, rising = self._at(counts - 1)
        spent = (filled - self.pulls).sum(-1, keepdims=True)
        return np.where(rising, spent + rising.cumsum(-1), NEVER)

    def _at(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pulls with all arms raised to each level, and which rise next."""
        levels = levels[:, None]
        filled = np.maximum(np.minimum(levels, self.caps), self.pulls)
        return filled, (self.pulls <= levels) & (levels < self.caps)


class Sample(NamedTuple):
    """The numbers of rewards and of noised records, over all sites, behind a mean."""

    rewards: int
    records: int


def margin(
    leader: Sample, rival: Sample, mean: float, epsilon: float | None, delta: float
) -> float:
    """Return the lead that an arm no better than its rival exceeds with chance ≤ δ.

    This is a Chernoff bound. It is concave in the mean, so the rewards need only be
    independent, and sites may differ. The Laplace moments bound the discrete Laplace's.
    `mean` is the leader's released mean. Near 0 or 1 it bounds the variance, and the
    margin narrows. `leader` must have at least as many rewards as `rival`.
    """
    epsilon = epsilon or math.inf
    tilts = 1 / (1 / _TILTS + 1 / epsilon)

    def noise(sample: Sample, tilts: np.ndarray) -> np.ndarray:
        return -sample.records * np.log1p(-((tilts / epsilon) ** 2))

    moments = leader.rewards * tilts**2 / 8 + noise(leader, tilts)
    radius = _chernoff(moments, leader.rewards * tilts, delta * _INTERVAL_SHARE / 2)
    low, high = np.clip([mean - radius, mean + radius], 0, 1)

    # At worst both arms are Bernoulli with the same mean, between low and high.
    leader_tilts = tilts * rival.rewards / leader.rewards
    up, down = np.expm1(leader_tilts), np.expm1(-tilts)
    total = leader.rewards + rival.rewards
    worst = (-(leader.rewards / down + rival.rewards / up) / total).clip(low, high)
    moments = (
        leader.rewards * np.log1p(worst * up)
        + rival.rewards * np.log1p(worst * down)
        + noise(leader, leader_tilts)
        + noise(rival, tilts)
    )
    return _chernoff(moments, rival.rewards * tilts, delta * (1 - _INTERVAL_SHARE))


def _chernoff(log_moments: np.ndarray, tilts: np.ndarray, delta: float) -> float:
    return float(((log_moments - math.log(delta)) / tilts).min())


def _rungs(lowest: int, horizon: int, beyond: int = 0) -> list[int]:
    """Return 0, the rungs from `lowest` up to `horizon`, and `beyond` more."""
    rungs, rung = [0], lowest
    while rung <= horizon or (beyond := beyond - 1) >= 0:
        rungs.append(rung)
        rung = math.ceil(GROWTH * rung)
    return rungs
