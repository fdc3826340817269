"""Simulated runs of the UCB policies, all stepped together."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedbotorch.bandits.scenario import Exchanges, Outcome, Scenario, Tick
from fedbotorch.bandits.settings import GOSSIPING, Settings
from fedbotorch.bandits.streams import Stream
from fedbotorch.bandits.ucb import UCB

# How many draws of one kind are held at a time.
_BLOCK = 2**18


class SeededDraws:
    """The lots and the noise of some runs, which protect no one."""

    def __init__(self, settings: Settings, seed: int, runs: range) -> None:
        self._ranks = settings.ranks
        width = 2 * len(settings.sites)
        self._lots = [Stream((seed, run, "lots"), settings.arms) for run in runs]
        self._noise = [Stream((seed, run, "noise"), width) for run in runs]

    def lots(self, start: int, stop: int) -> Tensor:
        """Returns `steps x runs x 1 x arms`."""
        return _read(self._lots, start, stop).unsqueeze(2)

    def noise(self, start: int, stop: int) -> Tensor:
        """Returns `steps x runs·sites x 2`."""
        noise = _read(self._noise, start, stop).unflatten(2, (-1, 2))
        return noise[:, :, self._ranks].flatten(1, 2)


@torch.inference_mode()
def run_ucb(scenario: Scenario, runs: range, tick: Tick) -> Outcome:
    batch = _Batch(scenario, runs)
    size = len(scenario.lifetimes)
    block = max(1, _BLOCK // (len(runs) * max(size, scenario.settings.arms)))
    pulls = np.zeros((len(runs), size, scenario.settings.arms), dtype=np.int64)
    regret, now = [], 0
    for checkpoint, gaps in zip(
        scenario.checkpoints.tolist(), scenario.checkpoint_gaps, strict=True
    ):
        living = scenario.lifetimes >= checkpoint
        while now < checkpoint:
            steps = min(block, checkpoint - now)
            batch.advance(now, now + steps, living)
            now += steps
            tick(steps * len(runs))
        # The dead stay in the batch, but no one hears them and their pulls are void.
        fresh = (batch.agents.pulls.long().cpu().numpy() - pulls) * living[:, None]
        pulls += fresh
        regret.append(fresh @ gaps)
    return Outcome(np.stack(regret, 1), pulls, pulls.argmax(-1))


class _Batch:
    def __init__(self, scenario: Scenario, runs: range) -> None:
        self.settings = settings = scenario.settings
        self.source = scenario.rewards._source
        self.device = scenario.rewards.means.device
        self.size = len(settings.sites)
        self.is_central = settings.policy == "central-ucb"
        learners = 1 if self.is_central else self.size
        self.agents = UCB(settings, len(runs), learners, self.device)
        self.draws = SeededDraws(settings, scenario.seed, runs)
        self.luck = [Stream((scenario.seed, run, "rewards"), self.size) for run in runs]
        self.exchanges = [Exchanges(scenario, run) for run in runs]

    def advance(self, start: int, stop: int, living: np.ndarray) -> None:
        agents, device = self.agents, self.device
        draw = self.source.sampler(living, len(self.luck))
        weights = torch.from_numpy(living / living.sum()).to(device)
        is_private = self.settings.epsilon is not None
        noise: Any = (
            self.draws.noise(start, stop).to(device) if is_private else repeat(None)
        )
        for step, lots, luck, uniforms, ends in zip(
            range(start + 1, stop + 1),
            self.draws.lots(start, stop).to(device),
            _read(self.luck, start, stop).flatten(1).to(device),
            noise,
            self._ends(start, stop),
            strict=False,
        ):
            arms = agents.choose(step, lots)
            if ends is not None:
                own = agents.offer(ends)
                agents.merge(ends, own, (own[0].flip(0), own[1].flip(0)))
            if self.is_central:
                rewards = draw(arms.repeat_interleave(self.size), luck)
                rewards = rewards.view(-1, self.size) @ weights
            else:
                rewards = draw(arms, luck)
            agents.observe(arms, rewards, uniforms)

    def _ends(self, start: int, stop: int) -> Iterator[Tensor | None]:
        """The agents that talk at each step. Reversed, they are their own partners."""
        if self.settings.policy not in GOSSIPING:
            return repeat(None)
        drawn = [each.between(start, stop) for each in self.exchanges]
        pairs, through = (np.stack(each, 1) for each in zip(*drawn, strict=True))
        first, second = pairs[..., 0], pairs[..., 1]
        # An agent that is its own partner changes nothing.
        second = np.where(through, second, first)
        offsets = np.arange(len(drawn)) * self.size
        ends = np.hstack([first + offsets, (second + offsets)[:, ::-1]])
        return iter(torch.from_numpy(ends).to(self.device))


def _read(streams: list[Stream], start: int, stop: int) -> Tensor:
    """Returns `steps x streams x width`."""
    return torch.from_numpy(np.stack([each.rows(start, stop) for each in streams], 1))
