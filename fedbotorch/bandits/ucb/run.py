"""Simulates a batch of runs of a UCB policy, all stepped together."""

from collections.abc import Iterator, Sequence
from itertools import islice, repeat

import numpy as np
import torch
from torch import Tensor

from fedbotorch.bandits.scenario import Exchanges, OnSteps, Outcome, Scenario
from fedbotorch.bandits.settings import GOSSIPING
from fedbotorch.bandits.streams import SeededNoise, Stream
from fedbotorch.bandits.ucb.rules import UCB

# How many draws of one kind are held at a time.
_BLOCK = 2**19


@torch.inference_mode()
def run_ucb(scenario: Scenario, runs: range, on_steps: OnSteps) -> Outcome:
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
