"""The rules of private elimination, for the simulator and for `Agent` alike.

Each agent sums its rewards of each arm up a fixed ladder of counts, and releases one
noised record at each rung. Decisions are a function of the members' records alone.

The best arm is dropped only if some other arm, `LEAD` rungs above it, leads it by the
margin at some epoch. The ladder is fixed, so these are (arms − 1) · epochs tests on
samples of fixed sizes, whatever was pulled when. They share the risk 1 / horizon.
"""

import bisect
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch

from fedbotorch.bandits.elimination import widths
from fedbotorch.bandits.elimination.order import NEVER
from fedbotorch.bandits.settings import MAX_HORIZON, Settings
from fedbotorch.bandits.streams import Stream
from fedbotorch.privacy import laplace

GROWTH = Fraction(3, 2)
# Pulls of the best arm cost no regret, so the leader runs this many rungs ahead.
LEAD = 6


class Stage(NamedTuple):
    """What the records so far imply.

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
    """The ladder, the tests and the order of pulls that `settings` imply.

    Attributes:
        first: The stage before any record.
        rungs: An arm's pulls at its record 0, 1, 2 and so on, past the horizon.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        arms, horizon = settings.arms, settings.horizon
        self.first = Stage(0, 0, tuple(range(arms)), (1,) * arms)
        self._epochs = len(_ladder(1, horizon)) - 1
        self._risk = 1 / (horizon * max(arms - 1, 1) * self._epochs)

        def is_informative(pulls: int) -> bool:
            rungs = _ladder(pulls, 0, LEAD + 1)
            return self._margin(rungs, 1, len(settings.sites), 0.5) <= 0.5

        lowest = bisect.bisect(range(1, MAX_HORIZON), False, key=is_informative) + 1
        self.rungs = np.array(_ladder(lowest, horizon, LEAD + 1))

    def following(
        self, stage: Stage, members: int, total: Callable[[int, int], int]
    ) -> Stage:
        """The stage after `stage`, once all that it needs is held.

        `total(arm, rung)` is the sum of all members' first `rung` records of `arm`.
        """

        def mean(arm: int, rung: int) -> float:
            return total(arm, rung) / (laplace.UNITS * members * int(self.rungs[rung]))

        epoch, leader, active, needs = stage
        if epoch:
            ahead = mean(leader, epoch + LEAD)
            bar = ahead - self._margin(self.rungs.tolist(), epoch, members, ahead)
            active = tuple(k for k in active if k == leader or mean(k, epoch) >= bar)
        leader = max(active, key=lambda arm: mean(arm, needs[arm]))
        wanted = dict.fromkeys(active, epoch + 1) | {leader: epoch + 1 + LEAD}
        needs = tuple(max(need, wanted.get(arm, 0)) for arm, need in enumerate(needs))
        return Stage(epoch + 1, leader, active, needs)

    def caps(self, stage: Stage) -> np.ndarray:
        """The most pulls of each arm in a stage.

        The leader has no cap: an agent pulls it while it waits for the others' records.
        """
        caps = np.zeros(self.settings.arms, dtype=np.int64)
        caps[list(stage.active)] = self.rungs[stage.epoch] if stage.epoch else NEVER
        caps[stage.leader] = NEVER
        return caps

    def members(self, step: int, news: np.ndarray, own: int) -> np.ndarray:
        """Who counts at `step`, from the step at which each heartbeat last rose."""
        members = news >= step - self.settings.timeout
        members[own] = True
        return members

    def records(
        self, sums: np.ndarray, uniforms: np.ndarray | None = None
    ) -> np.ndarray:
        """Release sums, in units, of rewards that are in no other record."""
        if self.settings.epsilon is None:
            return sums
        noised = laplace.release(
            torch.from_numpy(sums).double(),
            Fraction(self.settings.epsilon),
            None if uniforms is None else torch.from_numpy(uniforms),
        )
        return noised.sums.long().numpy()

    def _margin(self, rungs: list[int], epoch: int, members: int, mean: float) -> float:
        leader, rival = (
            widths.Sample(members * rungs[rung], members * rung)
            for rung in (epoch + LEAD, epoch)
        )
        return widths.margin(leader, rival, mean, self.settings.epsilon, self._risk)


class SeededNoise:
    """The draws behind one run's records, which protect no one."""

    def __init__(self, settings: Settings, seed: int, run: int) -> None:
        self._arms, self._ranks = settings.arms, settings.ranks
        self._stream = Stream((seed, run, "records"), 2 * len(settings.sites))

    def uniforms(self, arm: int, rung: int) -> np.ndarray:
        """Returns `sites x 2`."""
        row = rung * self._arms + arm
        return self._stream.rows(row, row + 1).reshape(-1, 2)[self._ranks]


def _ladder(lowest: int, horizon: int, beyond: int = 0) -> list[int]:
    """0, the rungs from `lowest` up to `horizon`, and `beyond` more."""
    rungs, rung = [0], lowest
    while rung <= horizon or (beyond := beyond - 1) >= 0:
        rungs.append(rung)
        rung = math.ceil(GROWTH * rung)
    return rungs
