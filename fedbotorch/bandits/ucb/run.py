"""Simulated runs of the UCB policies, all stepped together."""

from collections.abc import Iterator
from itertools import islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedbotorch.bandits.scenario import Exchanges, Outcome, Scenario, Tick
from fedbotorch.bandits.settings import GOSSIPING, Settings
from fedbotorch.bandits.streams import Stream
from fedbotorch.bandits.ucb.rules import UCB

# How many draws of one kind are held at a time.
_BLOCK = 2**19


class SeededDraws:
    """Seeded draws for some runs: lots that order lagging arms, and insecure noise."""

    def __init__(self, settings: Settings, seed: int, runs: range) -> None:
        self._ranks = settings.ranks
        width = 2 * len(settings.sites)
        self._lots = Stream((seed, "lots"), settings.arms)
        self._noise = [Stream((seed, run, "noise"), width) for run in runs]

    def lots(self, start: int, stop: int) -> Tensor:
        """Returns `steps x arms x 1` in [1, 2). They only order ties, so all share."""
        return torch.from_numpy(1 + self._lots.rows(start, stop)).unsqueeze(2)

    def noise(self, start: int, stop: int) -> Tensor:
        """Returns `steps x runs·sites x 2`."""
        noise = _read(self._noise, start, stop).unflatten(2, (-1, 2))
        return noise[:, :, self._ranks].flatten(1, 2)


@torch.inference_mode()
def run_ucb(scenario: Scenario, runs: range, tick: Tick) -> Outcome:
    settings, device = scenario.settings, scenario.rewards.means.device
    size, is_central = len(settings.sites), settings.policy == "central-ucb"
    agents = UCB(settings, len(runs) * (1 if is_central else size), device)
    steps = enumerate(_inputs(scenario, runs, tick), 1)
    pulls = np.zeros((len(runs), size, settings.arms), dtype=np.int64)
    regret, now = [], 0
    for stop, gaps in zip(scenario.checkpoints, scenario.checkpoint_gaps, strict=True):
        living = scenario.lifetimes >= stop
        draw = scenario.rewards._source.sampler(living, len(runs))
        shares = torch.from_numpy(living / living.sum()).to(device)
        for step, (lots, luck, noise, ends) in islice(steps, stop - now):
            arms = agents.choose(step, lots)
            if ends is not None:
                own = agents.offer(ends)
                agents.merge(ends, own, (own[0].flip(1), own[1].flip(1)))
            if is_central:
                rewards = (
                    draw(arms.repeat_interleave(size), luck).view(-1, size) @ shares
                )
            else:
                rewards = draw(arms, luck)
            agents.observe(arms, rewards, noise)
        now = stop
        # The dead stay in the batch, but no one hears them and their pulls are void.
        made = agents.pulls.T.long().reshape(len(runs), -1, settings.arms).cpu().numpy()
        fresh = (made - pulls) * living[:, None]
        pulls += fresh
        regret.append(fresh @ gaps)
    return Outcome(np.stack(regret, 1), pulls, pulls.argmax(-1))


def _inputs(scenario: Scenario, runs: range, tick: Tick) -> Iterator[tuple[Any, ...]]:
    """Each step's lots, draws for rewards, draws for noise, and agents that talk."""
    settings, device = scenario.settings, scenario.rewards.means.device
    size = len(settings.sites)
    draws = SeededDraws(settings, scenario.seed, runs)
    luck = [Stream((scenario.seed, run, "rewards"), size) for run in runs]
    exchanges = [Exchanges(scenario, run) for run in runs]
    block = min(1024, max(1, _BLOCK // (len(runs) * size)))
    for start in range(0, settings.horizon, block):
        span = start, min(start + block, settings.horizon)
        columns = (
            draws.lots(*span),
            _read(luck, *span).flatten(1),
            draws.noise(*span) if settings.epsilon else None,
            _ends(exchanges, settings, *span) if settings.policy in GOSSIPING else None,
        )
        tick((span[1] - start) * len(runs))
        rows = (repeat(None) if c is None else c.to(device) for c in columns)
        yield from zip(*rows, strict=False)


def _ends(
    exchanges: list[Exchanges], settings: Settings, start: int, stop: int
) -> Tensor:
    """Who talks, `steps x arms x 2·runs`. A row reversed gives their partners."""
    drawn = [each.between(start, stop) for each in exchanges]
    pairs, through = (np.stack(each) for each in zip(*drawn, strict=True))
    first, second = pairs.T + len(settings.sites) * np.arange(len(drawn))
    # An agent that is its own partner changes nothing.
    second = np.where(through.T, second, first)
    ends = torch.from_numpy(np.hstack([first, second[:, ::-1]])).contiguous()
    return ends.unsqueeze(1).expand(-1, settings.arms, -1)


def _read(streams: list[Stream], start: int, stop: int) -> Tensor:
    """Returns `steps x streams x width`."""
    return torch.from_numpy(np.stack([each.rows(start, stop) for each in streams], 1))
