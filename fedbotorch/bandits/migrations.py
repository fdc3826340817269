"""The rules of elimination that messages and stores of version 1 follow.

A campaign keeps the rules that it began with. Its stored records lie at their rungs,
and its other sites, which may run an earlier release, wait for the records that they
ask for. So nothing here may change a rung or a decision.

In each epoch, every rival is tested against the leader, `_LEAD` rungs above it. These
are (arms − 1) · epochs tests of fixed sizes, which together risk δ = 1 / horizon.
"""

import bisect
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fedbotorch.bandits.elimination import NEVER, Elimination, Stage
from fedbotorch.bandits.settings import MAX_HORIZON
from fedbotorch.privacy import laplace

_GROWTH = Fraction(3, 2)
_LEAD = 6
# Any tilt gives a valid Chernoff bound, so a grid costs only a little tightness.
_TILTS = np.geomspace(1e-7, 30, 400)
# The share of a test's δ that is spent on an interval for the leader's mean.
_INTERVAL_SHARE = 0.2


class EliminationV1(Elimination):
    """Pulls every active arm up to the epoch's rung, and tests it there."""

    def next_stage(
        self, stage: Stage, members: int, total: Callable[[int, int], int]
    ) -> Stage:
        def mean(arm: int, rung: int) -> float:
            return total(arm, rung) / (laplace.UNITS * members * int(self.rungs[rung]))

        epoch, leader, active, needs = stage
        if epoch:
            ahead = mean(leader, epoch + _LEAD)
            cutoff = ahead - self._margin(self.rungs.tolist(), epoch, members, ahead)
            active = tuple(k for k in active if k == leader or mean(k, epoch) >= cutoff)
        leader = max(active, key=lambda arm: mean(arm, needs[arm]))
        wanted = dict.fromkeys(active, epoch + 1) | {leader: epoch + 1 + _LEAD}
        needs = tuple(max(need, wanted.get(arm, 0)) for arm, need in enumerate(needs))
        return Stage(epoch + 1, leader, active, needs)

    def caps(self, stage: Stage) -> np.ndarray:
        caps = np.zeros(self.settings.arms, dtype=np.int64)
        caps[list(stage.active)] = self.rungs[stage.epoch] if stage.epoch else NEVER
        caps[stage.leader] = NEVER
        return caps

    def _make_rungs(self) -> list[int]:
        def is_informative(pulls: int) -> bool:
            rungs = _rungs(pulls, 0, _LEAD + 1)
            return self._margin(rungs, 1, len(self.settings.sites), 0.5) <= 0.5

        lowest = bisect.bisect(range(1, MAX_HORIZON), False, key=is_informative) + 1
        return _rungs(lowest, self.settings.horizon, _LEAD + 1)

    def _margin(self, rungs: list[int], epoch: int, members: int, mean: float) -> float:
        arms, horizon = self.settings.arms, self.settings.horizon
        delta = 1 / (horizon * max(arms - 1, 1) * (len(_rungs(1, horizon)) - 1))
        leader = _Sample(members * rungs[epoch + _LEAD], members * (epoch + _LEAD))
        rival = _Sample(members * rungs[epoch], members * epoch)
        return _margin(leader, rival, mean, self.settings.epsilon, delta)


class _Sample(NamedTuple):
    """The numbers of rewards and of noised records, over all sites, behind a mean."""

    rewards: int
    records: int


def _margin(
    leader: _Sample, rival: _Sample, mean: float, epsilon: float | None, delta: float
) -> float:
    """Return the lead that an arm no better than its rival exceeds with chance ≤ δ.

    This is a Chernoff bound. It is concave in the mean, so the rewards need only be
    independent, and sites may differ. The Laplace moments bound the discrete Laplace's.
    `mean` is the leader's released mean. Near 0 or 1 it bounds the variance, and the
    margin narrows. `leader` must have at least as many rewards as `rival`.
    """
    epsilon = epsilon or math.inf
    tilts = 1 / (1 / _TILTS + 1 / epsilon)

    def noise(sample: _Sample, tilts: np.ndarray) -> np.ndarray:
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
        rung = math.ceil(_GROWTH * rung)
    return rungs
