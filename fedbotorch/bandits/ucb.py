"""Gossip_UCB and its kin, for a batch of agents. An `Agent` is a batch of one.

Zhu, Zhu, Liu and Liu, "Federated Bandit: A Gossiping Approach", SIGMETRICS 2021.
"""

import math
from fractions import Fraction

import torch
from torch import Tensor

from fedbotorch.bandits.settings import Settings
from fedbotorch.privacy.counters import Counter, TreeCounter

# Above any estimate. An arm that was never pulled comes first, and then one that lags.
_UNTRIED, _LAGGING = 1e100, 1e50


class UCB:
    """The state of `runs x agents` agents. Each tensor is `runs x agents x arms`.

    Attributes:
        pulls: n, the agent's own.
        most: ñ, the most pulls by any agent that it has heard of.
        means: X̃, its own sample means, as its counter released them.
        estimates: θ, its estimates of the global means.
    """

    def __init__(
        self, settings: Settings, runs: int, agents: int, device: torch.device
    ) -> None:
        self.settings = settings
        shape = (runs, agents, settings.arms)
        self.pulls, self.most, self.means, self.estimates = (
            torch.zeros(shape, dtype=torch.float64, device=device) for _ in range(4)
        )
        self._offsets = torch.arange(runs * agents, device=device) * settings.arms
        self.counter = _counter(settings, math.prod(shape), device)

    def choose(self, step: int, lots: Tensor) -> Tensor:
        """Each agent's arm at `step`, counted from 1, as `runs·agents`.

        `lots`, `runs x 1 x arms` in [0, 1), picks among the arms on which it lags.
        """
        index = self.estimates + self._width(math.log(max(step, 2)))
        lags = self.pulls < self.most - len(self.settings.sites)
        index = torch.where(lags, (1 + lots) * _LAGGING, index)
        index = index.masked_fill(self.pulls == 0, _UNTRIED)
        return index.argmax(-1).view(-1)

    def observe(self, arms: Tensor, rewards: Tensor, uniforms: Tensor | None) -> None:
        """Take each agent's arm and reward, and the draws for its counter's noise."""
        cells = self._offsets + arms
        pulls = self.pulls.take(cells).add_(1)
        means = self.counter.add(cells, pulls, rewards, uniforms) / pulls
        self.estimates.put_(cells, means - self.means.take(cells), accumulate=True)
        self.means.put_(cells, means)
        self.pulls.put_(cells, pulls)

    def offer(self, agents: Tensor) -> tuple[Tensor, Tensor]:
        """The θ and ñ that `agents`, numbered across runs, send: `agents x arms`."""
        estimates, most, pulls = (
            each.flatten(0, 1).index_select(0, agents)
            for each in (self.estimates, self.most, self.pulls)
        )
        return estimates, most.maximum(pulls)

    def merge(
        self, agents: Tensor, own: tuple[Tensor, Tensor], other: tuple[Tensor, Tensor]
    ) -> None:
        """Let `agents`, whose offers are `own`, each take their partner's."""
        self.estimates.flatten(0, 1).index_copy_(0, agents, (own[0] + other[0]) / 2)
        self.most.flatten(0, 1).index_copy_(0, agents, own[1].maximum(other[1]))

    def _width(self, log_step: float) -> Tensor:
        s, sites = self.settings, len(self.settings.sites)
        spread = {"local-ucb": 1, "central-ucb": 1 / sites}.get(s.policy, sites)
        variance = 1 / self.pulls
        if s.policy == "fed-ucb":
            noise = 128 * sites * math.log(s.horizon) ** 2 * log_step / s.epsilon**2
            variance = variance + noise * self.pulls.log1p() * variance**2
        elif s.epsilon:
            variance = variance * (1 + 8 / float(self.counter.epsilon) ** 2)
        return s.width * (2 * spread * log_step * variance).sqrt()


def _counter(settings: Settings, streams: int, device: torch.device) -> Counter:
    if settings.epsilon is None:
        return Counter(streams, None, device)
    epsilon = Fraction(settings.epsilon)
    if settings.policy == "fed-ucb":
        return TreeCounter(streams, epsilon, settings.horizon, device)
    shares = settings.horizon if settings.policy == "naive-ucb" else 1
    return Counter(streams, epsilon / shares, device)
