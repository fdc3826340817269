"""Running sums of rewards, released after every reward.

A counter serves many streams, one for each agent and arm. Raw rewards go no further.
"""

from fractions import Fraction

import torch
from torch import Tensor

from fedbotorch.privacy import laplace


class Counter:
    """Adds noise to each reward, or none if `epsilon` is None.

    Attributes:
        state: All that a restart needs.
    """

    def __init__(self, epsilon: Fraction | None) -> None:
        self.epsilon = epsilon
        self.state = torch.zeros(0, dtype=torch.float64)

    def add(
        self, streams: Tensor, counts: Tensor, rewards: Tensor, uniforms: Tensor | None
    ) -> Tensor:
        """Give reward number `counts`, from 1, to each of `streams`. All are `batch`.

        Returns the change in each released sum. `uniforms` is as for `laplace.release`.
        """
        if self.epsilon is None:
            return rewards
        noised = laplace.release(laplace.to_units(rewards), self.epsilon, uniforms)
        return noised.sums / laplace.UNITS


class TreeCounter(Counter):
    """The binary mechanism of Chan, Shi and Song (2011), for up to `horizon` rewards.

    Reward n closes the node of the last 2ᵏ rewards, where 2ᵏ is n's lowest set bit. The
    sum of n rewards is that node plus the sum released at n − 2ᵏ. A reward lies in at
    most one node of each level, and the levels share ε equally.
    """

    def __init__(
        self, epsilon: Fraction, streams: int, horizon: int, device: torch.device
    ) -> None:
        super().__init__(epsilon)
        levels = horizon.bit_length()
        self._node_epsilon = epsilon / levels
        # The raw sums, and then the released ones. A stream's slot k + 1 has the sum
        # at its last count of level k, and slot 0 that of no rewards.
        self.state = self.state.new_zeros((2, streams, levels + 1), device=device)

    def add(
        self, streams: Tensor, counts: Tensor, rewards: Tensor, uniforms: Tensor | None
    ) -> Tensor:
        counts = counts.long()
        before = counts - 1
        ends = torch.stack([before, counts & before, counts])
        slots = (ends & -ends).double().frexp().exponent
        previous, base, own = slots + streams * self.state.shape[-1]
        raw, released = self.state
        exact = raw.take(previous) + laplace.to_units(rewards)
        node = laplace.release(exact - raw.take(base), self._node_epsilon, uniforms)
        noised = released.take(base) + node.sums
        raw.view(-1).index_copy_(0, own, exact)
        released.view(-1).index_copy_(0, own, noised)
        return (noised - released.take(previous)) / laplace.UNITS
