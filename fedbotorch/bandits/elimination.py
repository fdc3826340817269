"""The rules of private elimination, for the simulator and for `Agent` alike.

At fixed counts of an arm's pulls, the rungs, an agent releases a record: the noised sum
of the rewards since the last rung. So each reward is in one record. Decisions depend on
the members' records alone, so all agents decide alike, at no further cost in privacy.
This builds on private successive elimination (Sajed and Sheffet, 2019).

The leader is the arm with the best mean so far, and moves up a rung in every epoch. A
rival's upper bound is compared with the leader's confidence interval. Above it, the
rival moves up a rung too, and below it, the rival is dropped. Inside it, the rival
waits: pulls of the best arm cost no regret, so they are left to narrow the interval.

The best arm is dropped only if one of its upper bounds is below its mean, or another
arm's lower bound is above that arm's mean. The rungs are fixed, so these are bounds on
samples of fixed sizes, whatever was pulled when. Together they risk δ = 1 / horizon.
Upper bounds decide how long rivals are pulled, and only the best arm's have to hold, so
their share of δ is not divided among the arms. While they hold, a worse leader keeps
the best arm waiting only until its interval lies below the best mean.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch

from fedbotorch.bandits.bounds import Sample, lower_bound, upper_bound
from fedbotorch.bandits.settings import Settings
from fedbotorch.privacy import laplace

# More pulls than any horizon has.
NEVER = 2**40
# The lower bounds' share of δ. The leader has many pulls, so a small share is enough.
_LOWER_SHARE = 0.01
# The least share by which a rung exceeds the last, since each rung takes a part of δ.
_GROWTH = 0.25


class Stage(NamedTuple):
    """The state of the elimination, given the records so far.

    Attributes:
        epoch: The number of stages before this one. At 0 the leader is a guess.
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

    Agents wait for the records that these rules ask of each other. A change to the
    rungs or the stages therefore needs a new version of the messages.

    Attributes:
        first: The stage before any record.
        rungs: An arm's pulls at its record 0, 1, 2 and so on, past the horizon.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.first = Stage(0, 0, tuple(range(settings.arms)), (1,) * settings.arms)
        self.rungs = np.array(self._make_rungs())

    def opening(self, totals: np.ndarray) -> Stage:
        """Return the first stage, with a leader to pull until all sites are heard.

        `totals` has each arm's sum of first records, over the members from which all
        first records are held.
        """
        return self.first._replace(leader=int(totals.argmax()))

    def next_stage(
        self, stage: Stage, members: int, total: Callable[[int, int], int]
    ) -> Stage:
        """Return the stage after `stage`, once the records that it needs are held.

        `total(arm, rung)` is the sum of all members' first `rung` records of `arm`.
        """
        needs, epsilon = list(stage.needs), self.settings.epsilon
        samples, sums, uppers = {}, {}, {}
        for arm in stage.active:
            rung = needs[arm]
            rewards = members * int(self.rungs[rung])
            samples[arm] = Sample(rewards, members * rung, epsilon)
            sums[arm] = total(arm, rung) / laplace.UNITS
            uppers[arm] = upper_bound(samples[arm], sums[arm], self.upper_risk(rung))
        leader = max(stage.active, key=lambda arm: sums[arm] / samples[arm].rewards)
        low, high = (
            bound(samples[leader], sums[leader], self.lower_risk())
            for bound in (lower_bound, upper_bound)
        )
        active = tuple(k for k in stage.active if k == leader or uppers[k] >= low)
        lead = self.settings.lead or math.inf
        for arm in active:
            is_far_behind = lead * samples[arm].rewards <= samples[leader].rewards
            if arm == leader or uppers[arm] >= high or is_far_behind:
                needs[arm] += 1
        return Stage(stage.epoch + 1, leader, active, tuple(needs))

    def upper_risk(self, rung: int) -> float:
        """Return the risk of an upper bound. Early rungs, which all pass, get most."""
        harmonic = sum(1 / each for each in range(1, len(self.rungs) - 1))
        return (1 - _LOWER_SHARE) / (self.settings.horizon * harmonic * rung)

    def lower_risk(self) -> float:
        """Return the risk of a lower bound, at any rung of any arm."""
        bounds = max(self.settings.arms - 1, 1) * (len(self.rungs) - 2)
        return _LOWER_SHARE / (self.settings.horizon * bounds)

    def caps(self, stage: Stage) -> np.ndarray:
        """Return the most pulls of each arm in a stage.

        The leader has no cap: an agent pulls it while it waits for the others' records.
        """
        caps, active = np.zeros(self.settings.arms, dtype=np.int64), list(stage.active)
        caps[active] = self.rungs[list(stage.needs)][active]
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

    def _make_rungs(self) -> list[int]:
        """Return rungs that balance the noise of more records against longer steps.

        A record's noise has the variance of c = 8/ε² rewards. After r records and n
        pulls, one more record costs c·n / (n + 2·c·r) pulls to make up for. Steps of m
        pulls take n/m records, and overshoot by m/2. The two costs have their least sum
        at (m/n)² = 2·c / (n + 2·c·r).
        """
        settings = self.settings
        cost = 8 / settings.epsilon**2 if settings.epsilon else 0.0
        # At the first rung the rewards alone would give a bound about 0.4 wide, and the
        # noise alone one about 0.25 wide.
        evidence = math.log(settings.horizon) / len(settings.sites)
        rungs = [0, max(1, math.ceil(3 * evidence + math.sqrt(8 * cost * evidence)))]
        while (pulls := rungs[-1]) <= settings.horizon:
            balance = 2 * cost / (pulls + 2 * cost * (len(rungs) - 1))
            rungs.append(pulls + math.ceil(pulls * math.sqrt(_GROWTH**2 + balance)))
        return rungs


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
