"""What a simulation's agents cannot choose: who talks when, and who dies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedbotorch.bandits.rewards import Rewards
from fedbotorch.bandits.settings import Settings
from fedbotorch.bandits.streams import Stream
from fedbotorch.bandits.topology import Topology

# Is told how many steps were just simulated, summed over runs.
Tick = Callable[[int], None]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """All that the runs of one simulation share.

    Attributes:
        lifetimes: `sites`, the last step at which each agent pulls and talks.
    """

    settings: Settings
    rewards: Rewards
    topology: Topology
    loss: float
    lifetimes: np.ndarray
    seed: int

    @cached_property
    def edges(self) -> np.ndarray:
        """`edges x 2`. A lone agent has one to itself, over which nothing passes."""
        return np.array(list(self.topology.graph.edges) or [(0, 0)])

    @cached_property
    def checkpoints(self) -> np.ndarray:
        """The steps at which regret is taken: enough for a linear or a log axis."""
        horizon = self.settings.horizon
        spread = [np.geomspace(1, horizon, 100), np.linspace(0, horizon, 101)]
        steps = np.unique(np.concatenate([*spread, self.lifetimes]).round())
        return steps[1:].astype(np.int64)

    @cached_property
    def checkpoint_gaps(self) -> np.ndarray:
        """How far each arm lies below the best for the living, `checkpoints x arms`."""
        table = self.rewards.means.cpu().numpy()
        means = np.stack([table[self.lifetimes >= t].mean(0) for t in self.checkpoints])
        return means.max(-1, keepdims=True) - means


class Outcome(NamedTuple):
    """A batch of runs.

    Attributes:
        regret: `runs x checkpoints x sites`, incurred since the checkpoint before.
        pulls: `runs x sites x arms`.
        choices: `runs x sites`.
    """

    regret: np.ndarray
    pulls: np.ndarray
    choices: np.ndarray


class Exchanges:
    """One run's active edges. Steps count from 1, and spans exclude their start."""

    def __init__(self, scenario: Scenario, run: int) -> None:
        self._scenario = scenario
        self._stream = Stream((scenario.seed, run, "edges"), 2)
        self._chunk = max(128, len(scenario.edges))
        first, second = scenario.edges.T
        self._lifetimes = scenario.lifetimes[scenario.edges].min(-1) * (first != second)

    def between(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Each step's edge, `steps x 2`, and whether its exchange got through."""
        which, luck = self._stream.rows(start, stop).T
        edges = (which * len(self._lifetimes)).astype(np.int64)
        is_open = self._lifetimes[edges] > np.arange(start, stop)
        return self._scenario.edges.take(edges, 0), is_open & (
            luck >= self._scenario.loss
        )

    def delivered(
        self, start: int, stop: int, *, backwards: bool = False
    ) -> Iterator[list[int]]:
        """The step and the two agents of each exchange that got through."""
        direction = -1 if backwards else 1
        for end in range(stop, start, -self._chunk)[::-direction]:
            begin = max(start, end - self._chunk)
            pairs, through = self.between(begin, end)
            rows = np.column_stack([np.arange(begin, end) + 1, pairs])
            yield from rows[through][::direction].tolist()

    def count(self) -> int:
        horizon, chunk = self._scenario.settings.horizon, 2**14
        return sum(
            int(self.between(start, min(start + chunk, horizon))[1].sum())
            for start in range(0, horizon, chunk)
        )
