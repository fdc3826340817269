"""Confidence bounds on the mean of rewards in [0, 1], from a sum of noised records.

Let S be the sum of n independent rewards whose means average μ or more, and Z the sum
of the records' noise. The chance that S + Z ≤ x is E g(S − x), where g(z) = P(Z ≥ z).
The rewards' laws are unknown, and differ between sites. But among all such sums, the
binomial B(n, μ) has the largest expectation of every falling convex function
(Hoeffding, 1956 and 1963). So each such function f ≥ g gives the bound E f(B − x).

The noise is symmetric and unimodal, so g is already convex for z ≥ 0. Each f joins the
values of g at the knots from one knot on, and goes on to the left in a straight line
that clears g. It is thus a sum of hinges, whose expectations have a closed form. With
noise, the best f gives nearly the exact chance for Bernoulli rewards. Without noise it
is a single hinge, which gives about e times that chance. A Chernoff bound, whose f is
an exponential, gives about ten times the chance at the risks that elimination uses.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from fedbotorch.privacy.laplace import UNITS

# Any knots give a valid bound. These cost a few percent of the risk.
_KNOTS = np.linspace(0, 1, 65) ** 2


class Sample(NamedTuple):
    """What lies behind a sum, over all sites. An `epsilon` of None means no noise."""

    rewards: int
    records: int
    epsilon: float | None


@lru_cache(maxsize=4096)
def upper_bound(sample: Sample, total: float, risk: float) -> float:
    """Return a bound that lies below the rewards' mean with chance at most `risk`."""

    def excess(mean: float) -> float:
        # On the scale of normal quantiles the tail is nearly linear in the mean.
        chance = min(max(lower_tail(sample, total, mean), 1e-300), 0.9)
        return special.ndtri(chance) - special.ndtri(risk)

    low = min(max(total / sample.rewards, 0.0), 1.0)
    step = _Hinges.of(sample).knots[-1] / sample.rewards
    while excess(high := min(low + step, 1.0)) > 0:
        if high == 1:
            return 1.0
        low = high
    if excess(low) <= 0:
        return low
    # The root is rounded up, past a mean that is known to be ruled out.
    slack = 1e-4 * (high - low)
    return min(optimize.brentq(excess, low, high, xtol=slack) + slack, high)


def lower_bound(sample: Sample, total: float, risk: float) -> float:
    """Return a bound that lies above the rewards' mean with chance at most `risk`."""
    return 1 - upper_bound(sample, sample.rewards - total, risk)


def lower_tail(sample: Sample, total: float, mean: float) -> float:
    """Bound the chance of a noised sum ≤ `total`, if the mean is at least `mean`."""
    knots, slopes, bends, floor = _Hinges.of(sample)
    # A record's discrete noise is within one unit of a continuous Laplace draw.
    corners = total + sample.records / UNITS + knots
    # The expectation of max(corner − B, 0) at each corner.
    n, below = sample.rewards, np.floor(corners)
    hinges = corners * _binomial_cdf(below, n, mean)
    hinges -= n * mean * _binomial_cdf(below - 1, n - 1, mean)
    later = (bends * hinges)[::-1].cumsum()[::-1]
    return float(floor + ((slopes - bends) * hinges + later).min())


class _Hinges(NamedTuple):
    """The convex functions above g, one for each knot at which its line may start.

    Attributes:
        slopes: The weight of a knot's hinge in the function that starts there.
        bends: Its weight in the functions that start earlier.
        floor: g at the last knot, to which all of them fall.
    """

    knots: np.ndarray
    slopes: np.ndarray
    bends: np.ndarray
    floor: float

    @staticmethod
    @lru_cache(maxsize=512)
    def of(sample: Sample) -> "_Hinges":
        rewards, records, epsilon = sample
        # Past this, the noise's tail is under 1e-18.
        reach = (9 * math.sqrt(2 * records) + 30) / epsilon if epsilon else 0
        knots = _KNOTS * max(reach, math.sqrt(rewards))
        g = _laplace_tail(knots * epsilon, records) if epsilon else 0 * knots
        # How steeply a function falls after each knot, and so how much it bends there.
        falls = np.append(-np.diff(g) / np.diff(knots), 0)
        # Left of −knots[j], up to the next knot, g is at most ceilings[j].
        ceilings = 1 - np.append(g[1:], 0)
        lines = ((ceilings - g[1:, None]) / (knots + knots[1:, None])).max(-1)
        return _Hinges(knots[1:], lines - falls[1:], -np.diff(falls), g[-1])


def _laplace_tail(levels: np.ndarray, terms: int) -> np.ndarray:
    """Return the chance that a sum of `terms` Laplace(1) draws exceeds each level ≥ 0.

    The sum is a difference of two gamma variables. The first exceeds the level plus the
    second if a Poisson process has fewer than `terms` points in that time. Its count is
    Poisson up to the level, and negative binomial after it.
    """
    top = levels.max()
    counts = np.arange(min(terms, int(top + 12 * math.sqrt(top) + 50)))
    logs = special.xlogy(counts, levels[:, None]) - special.gammaln(counts + 1)
    # The negative binomial's distribution function, summed up from its lowest value.
    rest = np.arange(terms - len(counts), terms)
    masses = np.exp(-special.betaln(terms, rest + 1) - (terms + rest) * math.log(2))
    masses /= terms + rest
    masses[0] = special.betainc(terms, rest[0] + 1, 0.5)
    return np.exp(logs - levels[:, None]) @ masses.cumsum()[::-1]


def _binomial_cdf(wins: np.ndarray, trials: int, chance: float) -> np.ndarray:
    cdf = (wins >= trials).astype(float)
    is_inside = (wins >= 0) & (wins < trials)
    inside = wins[is_inside]
    cdf[is_inside] = special.betainc(trials - inside, inside + 1, 1 - chance)
    return cdf
