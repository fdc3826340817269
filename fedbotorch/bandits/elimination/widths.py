"""Chernoff bounds for means of rewards in [0, 1] that were released with noise.

The rewards need to be independent, but not alike: the bounds are concave in the mean,
so they hold for sites that differ. The Laplace moments bound the discrete Laplace's.
"""

import math
from typing import NamedTuple

import numpy as np

# Any tilt gives a valid bound, so a grid costs only a little tightness.
_TILTS = np.geomspace(1e-7, 30, 400)
# The share of the risk that is spent on locating the leader's mean.
_LOCATING = 0.2


class Sample(NamedTuple):
    """How many rewards and noised records, over all sites, make a mean."""

    rewards: int
    records: int


def margin(
    leader: Sample, rival: Sample, mean: float, epsilon: float | None, risk: float
) -> float:
    """The lead that an arm no better than its rival exceeds with probability ≤ `risk`.

    `mean` is the leader's released mean. Near 0 or 1 it bounds the variance, and the
    margin narrows. `leader` must have at least as many rewards as `rival`.
    """
    epsilon = epsilon or math.inf
    tilts = 1 / (1 / _TILTS + 1 / epsilon)

    def noise(sample: Sample, tilts: np.ndarray) -> np.ndarray:
        return -sample.records * np.log1p(-((tilts / epsilon) ** 2))

    moments = leader.rewards * tilts**2 / 8 + noise(leader, tilts)
    radius = _chernoff(moments, leader.rewards * tilts, risk * _LOCATING / 2)
    low, high = np.clip([mean - radius, mean + radius], 0, 1)

    # At worst both arms are coins with one mean, somewhere between low and high.
    leader_tilts = tilts * rival.rewards / leader.rewards
    up, down = np.expm1(leader_tilts), np.expm1(-tilts)
    peak = -(leader.rewards / down + rival.rewards / up) / (
        leader.rewards + rival.rewards
    )
    worst = peak.clip(low, high)
    moments = (
        leader.rewards * np.log1p(worst * up)
        + rival.rewards * np.log1p(worst * down)
        + noise(leader, leader_tilts)
        + noise(rival, tilts)
    )
    return _chernoff(moments, rival.rewards * tilts, risk * (1 - _LOCATING))


def _chernoff(log_moments: np.ndarray, tilts: np.ndarray, risk: float) -> float:
    return float(((log_moments - math.log(risk)) / tilts).min())
