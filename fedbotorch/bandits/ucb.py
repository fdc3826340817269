"""Gossip_UCB and its variants, batched over agents. An `Agent` is a batch of one.

Zhu, Zhu, Liu and Liu, "Federated Bandit: A Gossiping Approach", SIGMETRICS 2021.

These are the differences from the paper:

- Fed_UCB's first reward of each arm goes through the tree too, where the paper sends it
  in the clear. Its width has ln(n + 1) for ln n, which is zero at the first pull.
- The largest pull count, which tells a site that it lags, is sent only on the active
  edge.
- The constant α₁ is left out of the widths, since it is the same for all arms.
- The two baselines widen Gossip_UCB's width for their noise's variance, by a factor of
  √(1 + 8b²) for Laplace(b).
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice, repeat

import numpy as np
import torch
from torch import Tensor

from fedbotorch.bandits.scenario import Exchanges, OnSteps, Outcome, Scenario
from fedbotorch.bandits.settings import GOSSIPING, Settings
from fedbotorch.bandits.streams import SeededNoise, Stream
from fedbotorch.privacy import laplace

# Above any estimate. An arm that was never pulled comes first, and then one that lags.
_UNTRIED, _LAGGING = 1e200, 1e50
# How many random draws of one kind a simulation holds at a time.
_BLOCK = 2**19

# The estimates and the floors that agents send, each `arms x agents`.
Shared = tuple[Tensor, Tensor]


class UCB:
    """Holds the state of a batch of agents. Each tensor is `arms x agents`.

    A step costs little more than its number of tensor operations, so the widths' terms
    are kept, and renewed only for the arms just pulled.

    Attributes:
        pulls: n, the agent's own pulls.
        floors: ñ − N, where ñ is the most pulls of the arm that it has heard of. An arm
            with fewer own pulls than that lags, and is pulled first.
        means: X̃, its own sample means, with their noise.
        estimates: θ, its estimates of the global means.
    """

    def __init__(self, settings: Settings, agents: int, device: torch.device) -> None:
        self._settings, arms, horizon = settings, settings.arms, settings.horizon
        zeros = torch.zeros(8, arms, agents, dtype=torch.float64, device=device)
        self.pulls, self.floors, self.means, self.estimates = zeros[:4]
        # 1/√n, and ln(n + 1)/n for Fed_UCB.
        self._radii, self._tree_terms = zeros[4].fill_(_UNTRIED), zeros[5]
        self._index, self._lags = zeros[6:]
        self._agents = torch.arange(agents, device=device)
        self._arms = zeros.new_tensor(range(arms))[:, None]
        # An operation with a Python number takes twice as long.
        self._one, self._sites = zeros.new_tensor([1, len(settings.sites)])
        sites, policy = len(settings.sites), settings.policy
        # s and w in the width √(2·s·ln t · (1/n + w·ln t·ln(n + 1)/n²)).
        self._spread = {"local-ucb": 1, "central-ucb": 1 / sites}.get(policy, sites)
        self._tree_weight, self.tree = 0.0, None
        self._epsilon = epsilon = Fraction(settings.epsilon or 0)
        if policy == "fed-ucb":
            scale = float(1 / epsilon)
            self._tree_weight = 128 * sites * (scale * math.log(horizon)) ** 2
            self.tree = laplace.TreeCounter(epsilon, arms * agents, horizon, device)
        elif epsilon:
            self._epsilon /= horizon if policy == "naive-ucb" else 1
            # The noise adds 2/ε² to a reward's variance, which is at most ¼.
            self._spread *= 1 + 8 * float(1 / self._epsilon) ** 2

    def choose(self, step: int, tie_breaks: Tensor) -> Tensor:
        """Return each agent's arm at `step`, which counts from 1.

        `tie_breaks`, `arms x 1` in [1, 2), picks among the arms on which it lags.
        """
        log_step = math.log(max(step, 2))
        scale = self._settings.width * math.sqrt(2 * self._spread * log_step)
        index, radii = self._index, self._radii
        if weight := self._tree_weight * log_step:
            torch.add(self._one, self._tree_terms, alpha=weight, out=index).rsqrt_()
            torch.addcdiv(self.estimates, radii, index, value=scale, out=index)
        else:
            torch.add(self.estimates, radii, alpha=scale, out=index)
        lags = torch.lt(self.pulls, self.floors, out=self._lags)
        index.addcmul_(lags, tie_breaks, value=_LAGGING)
        # This is argmax, without the branches that make that twice as slow.
        beaten = index.lt_(index.amax(0))
        torch.add(self._arms, beaten, alpha=self._settings.arms, out=index)
        return index.amin(0).long()

    def observe(self, arms: Tensor, rewards: Tensor, uniforms: Tensor | None) -> None:
        """Record each agent's reward. `uniforms` is as for `laplace.release`."""
        cells = self._agents.add(arms, alpha=self._agents.numel())
        pulls, means = self.pulls.take(cells).add_(self._one), self.means.take(cells)
        if self.tree:
            rewards = self.tree.add(cells, pulls, rewards, uniforms)
        elif self._epsilon:
            units = laplace.release(laplace.to_units(rewards), self._epsilon, uniforms)
            rewards = units / laplace.UNITS
        changes = rewards.sub(means).div_(pulls)
        self.estimates.view(-1).index_add_(0, cells, changes)
        self.means.view(-1).index_copy_(0, cells, means.add_(changes))
        self.set_pulls(cells, pulls)

    def set_pulls(self, cells: Tensor, pulls: Tensor) -> None:
        self.pulls.view(-1).index_copy_(0, cells, pulls)
        self._radii.view(-1).index_copy_(0, cells, pulls.rsqrt())
        if self._tree_weight:
            self._tree_terms.view(-1).index_copy_(0, cells, pulls.log1p().div_(pulls))

    def share(self, agents: Tensor) -> Shared:
        """Return what `agents` send. Their indices are repeated for each arm."""
        own = self.pulls.gather(1, agents).sub_(self._sites)
        floors = self.floors.gather(1, agents).clamp_min_(own)
        return self.estimates.gather(1, agents), floors

    def merge(self, agents: Tensor, own: Shared, other: Shared) -> None:
        """Combine what each of `agents` sent, `own`, with what its partner sent."""
        self.estimates.scatter_(1, agents, own[0].lerp(other[0], 0.5))
        self.floors.scatter_(1, agents, own[1].maximum(other[1]))


@torch.inference_mode()
def run_ucb(scenario: Scenario, runs: range, on_steps: OnSteps) -> Outcome:
    """Simulate a batch of runs, all stepped together."""
    settings, device = scenario.settings, scenario.rewards.means.device
    size, is_central = len(settings.sites), settings.policy == "central-ucb"
    agents = UCB(settings, len(runs) * (1 if is_central else size), device)
    steps = enumerate(_inputs(scenario, runs, on_steps), 1)
    pulls = np.zeros((len(runs), size, settings.arms), dtype=np.int64)
    # Where each agent's row starts in the flattened table of means.
    rows = (torch.arange(size, device=device) * settings.arms).repeat(len(runs))
    draw, regret, now = scenario.rewards._draw, [], 0
    for stop, gaps in zip(scenario.checkpoints, scenario.gaps, strict=True):
        living = scenario.lifetimes >= stop
        shares = torch.from_numpy(living / living.sum()).to(device)
        for step, (tie_breaks, uniforms, noise, ends) in islice(steps, stop - now):
            arms = agents.choose(step, tie_breaks)
            if ends is not None:
                own = agents.share(ends)
                agents.merge(ends, own, (own[0].flip(1), own[1].flip(1)))
            if is_central:
                cells = rows + arms.repeat_interleave(size)
                rewards = draw(cells, uniforms, living).view(-1, size) @ shares
            else:
                rewards = draw(rows + arms, uniforms, living)
            agents.observe(arms, rewards, noise)
        now = stop
        # Dead agents stay in the batch, but send nothing and their pulls do not count.
        made = agents.pulls.T.long().reshape(len(runs), -1, settings.arms).cpu().numpy()
        fresh = (made - pulls) * living[:, None]
        pulls += fresh
        regret.append(fresh @ gaps)
    return np.stack(regret, 1), pulls, pulls.argmax(-1)


def _inputs(scenario: Scenario, runs: range, on_steps: OnSteps) -> Iterator[tuple]:
    """Yield each step's tie-breaks, draws for rewards and for noise, and its edges."""
    settings, device = scenario.settings, scenario.rewards.means.device
    size, seed = len(settings.sites), scenario.seed
    tie_breaks = Stream((seed, "lots"), settings.arms, 1)
    rewards = [Stream((seed, run, "rewards"), size) for run in runs]
    noise = [SeededNoise((seed, run, "noise"), settings.sites) for run in runs]
    exchanges = [Exchanges(scenario, run) for run in runs]
    block = min(1024, max(1, _BLOCK // (len(runs) * size)))
    for start in range(0, settings.horizon, block):
        span = start, min(start + block, settings.horizon)
        columns = (
            1 + _read([tie_breaks], *span),
            _read(rewards, *span),
            _read(noise, *span) if settings.epsilon else None,
            _ends(exchanges, *span) if settings.policy in GOSSIPING else None,
        )
        on_steps((span[1] - start) * len(runs))
        rows = (repeat(None) if c is None else c.to(device) for c in columns)
        yield from zip(*rows, strict=False)


def _ends(exchanges: list[Exchanges], start: int, stop: int) -> Tensor:
    """Return who talks, `steps x arms x 2·runs`. A reversed row has their partners."""
    settings = exchanges[0].scenario.settings
    drawn = [each.between(start, stop) for each in exchanges]
    pairs, delivered = (np.stack(each) for each in zip(*drawn, strict=True))
    first, second = pairs.T + len(settings.sites) * np.arange(len(drawn))
    # An agent that is its own partner changes nothing.
    second = np.where(delivered.T, second, first)
    ends = torch.from_numpy(np.hstack([first, second[:, ::-1]])).contiguous()
    return ends.unsqueeze(1).expand(-1, settings.arms, -1)


def _read(streams: Sequence[Stream], start: int, stop: int) -> Tensor:
    return torch.from_numpy(np.hstack([each.rows(start, stop) for each in streams]))
