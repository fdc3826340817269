"""Running sums of rewards, released after every reward.

A counter holds many streams, one for each agent and arm, and is the only place where
their raw rewards are kept.
"""

from fractions import Fraction

import torch
from torch import Tensor

from fedbotorch.privacy import laplace


class Counter:
    """Adds noise to each reward, or none if `epsilon` is None.

    Attributes:
        state: All that a restart needs, `streams x ...` in float64.
    """

    def __init__(
        self, streams: int, epsilon: Fraction | None, device: torch.device
    ) -> None:
        self.epsilon = epsilon
        self.state = torch.zeros(streams, dtype=torch.float64, device=device)

    def add(
        self, streams: Tensor, counts: Tensor, rewards: Tensor, uniforms: Tensor | None
    ) -> Tensor:
        """Give reward number `counts`, from 1, to each of `streams`. All are `batch`.

        Returns their sums so far. `uniforms` is as for `laplace.release`.
        """
        if self.epsilon is not None:
            noised = laplace.release(laplace.to_units(rewards), self.epsilon, uniforms)
            rewards = noised.sums / laplace.UNITS
        sums = self.state.take(streams).add_(rewards)
        self.state.put_(streams, sums)
        return sums


class TreeCounter(Counter):
    """The binary mechanism of Chan, Shi and Song (2011), for up to `horizon` rewards.

    Reward n closes the node of the last 2ᵏ rewards, where 2ᵏ is n's lowest set bit. The
    sum of n rewards is that node plus the sum released at n − 2ᵏ. A reward lies in at
    most one node of each level, and the levels share ε equally.
    """

    def __init__(
        self, streams: int, epsilon: Fraction, horizon: int, device: torch.device
    ) -> None:
        levels = horizon.bit_length()
        self.node_epsilon = epsilon / levels
        # Slot k + 1 has the raw and the released sum at the last count of level k.
        # Slot 0 has those of no rewards.
        shape = (streams, levels + 1, 2)
        self.state = torch.zeros(shape, dtype=torch.float64, device=device)

    def add(
        self, streams: Tensor, counts: Tensor, rewards: Tensor, uniforms: Tensor | None
    ) -> Tensor:
        counts = counts.long()
        before = counts - 1
        ends = torch.stack([before, counts & before, counts])
        slots = (ends & -ends).double().frexp().exponent
        previous, base, own = 2 * (slots + streams * self.state.shape[1])
        raw = self.state.take(previous) + laplace.to_units(rewards)
        node = laplace.release(raw - self.state.take(base), self.node_epsilon, uniforms)
        released = self.state.take(base + 1) + node.sums
        self.state.put_(own, raw).put_(own + 1, released)
        return released / laplace.UNITS
