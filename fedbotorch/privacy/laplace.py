"""The discrete Laplace mechanism for sums of rewards in [0, 1], and a tree counter.

The low bits of floating-point noise reveal what it was added to. So rewards are
rounded to whole units of 1 / `UNITS`, and the noise is a whole number of units too.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fedbotorch.privacy import discrete

UNITS = 2**16


def to_units(rewards: Tensor) -> Tensor:
    return (rewards * UNITS).round()


def release(sums: Tensor, epsilon: Fraction, uniforms: Tensor | None) -> Tensor:
    """Add noise z with probability proportional to exp(−ε·|z| / UNITS) to each sum.

    Args:
        sums: A float64 vector of whole numbers. One reward moves a sum by ≤ `UNITS`.
        uniforms: None samples exactly, from the operating system's entropy. A
            simulation gives `len(sums) x 2` draws from [0, 1), which is not private.
    """
    scale = UNITS / epsilon
    if uniforms is None:
        add_noise = _mechanism(scale)
        return sums.new_tensor([float(add_noise(int(each))) for each in sums.tolist()])
    first, second = ((1 - uniforms).log_() * -float(scale)).floor_().unbind(-1)
    return sums + first - second


@lru_cache(maxsize=8)
def _mechanism(scale: Fraction) -> Any:
    """Return OpenDP's exact mechanism for one integer, at no less than `scale`."""
    from opendp import domains, measurements, metrics

    with discrete.opendp_contrib():
        space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
        return measurements.make_laplace(*space, math.nextafter(scale, math.inf))


class TreeCounter:
    """Releases the running sums of many streams of up to `horizon` rewards each.

    This is the binary mechanism of Chan, Shi and Song (2011). Reward n closes the node
    of the last 2ᵏ rewards, where 2ᵏ is n's lowest set bit. The sum of n rewards is that
    node plus the sum released at n − 2ᵏ. A reward lies in at most one node of each
    level, and the levels share ε equally.
    """

    def __init__(
        self, epsilon: Fraction, streams: int, horizon: int, device: torch.device
    ) -> None:
        levels = horizon.bit_length()
        self._node_epsilon = epsilon / levels
        # The raw sums, and then the released ones. A stream's slot k + 1 has the sum
        # at its last count of level k, and slot 0 has the sum of no rewards.
        self.state = torch.zeros(2, streams, levels + 1, device=device).double()

    def add(
        self, streams: Tensor, counts: Tensor, rewards: Tensor, uniforms: Tensor | None
    ) -> Tensor:
        """Add one reward to each of `streams`, and return how its released sum changes.

        `counts` numbers each stream's reward from 1. `uniforms` is as for `release`.
        """
        counts = counts.long()
        before = counts - 1
        ends = torch.stack([before, counts & before, counts])
        slots = (ends & -ends).double().frexp().exponent
        previous, base, own = slots + streams * self.state.shape[-1]
        raw, released = self.state
        exact = raw.take(previous) + to_units(rewards)
        node = release(exact - raw.take(base), self._node_epsilon, uniforms)
        noised = released.take(base) + node
        raw.view(-1).index_copy_(0, own, exact)
        released.view(-1).index_copy_(0, own, noised)
        return (noised - released.take(previous)) / UNITS
