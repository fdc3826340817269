"""What happens to the agents of a simulation: who talks when, and who dies."""

from collections.abc import Callable, Mapping

import numpy as np

from fedbotorch import checks as check
from fedbotorch.bandits.rewards import Rewards
from fedbotorch.bandits.settings import Settings
from fedbotorch.bandits.streams import Stream
from fedbotorch.errors import ArgumentError

# Is called with the number of steps just simulated, summed over runs.
OnSteps = Callable[[int], None]
# For a batch of runs: the regret since the previous checkpoint, `runs x checkpoints x
# sites`; the pulls, `runs x sites x arms`; and the final choices, `runs x sites`.
Outcome = tuple[np.ndarray, ...]


class Scenario:
    """Holds all that the runs of one simulation share.

    Attributes:
        lifetimes: `sites`, the last step at which each agent pulls and talks.
        checkpoints: The steps at which regret is recorded, for a linear or a log axis.
        gaps: `checkpoints x arms`, the regret of a pull among the sites then alive.
        edges: `edges x 2`. A lone agent has one to itself, over which nothing passes.
    """

    def __init__(
        self,
        settings: Settings,
        rewards: Rewards,
        loss: float,
        deaths: Mapping[object, int],
        seed: int,
    ) -> None:
        if not 0 <= check.finite("loss", loss) <= 1:
            check.refuse("loss", "in [0, 1]", loss)
        self.settings, self.rewards, self.loss = settings, rewards, float(loss)
        self.seed = check.integer("seed", seed)
        self.edges = np.array(list(settings.topology.graph.edges) or [(0, 0)])
        sites, horizon = settings.sites, settings.horizon
        self.lifetimes = lifetimes = np.full(len(sites), horizon)
        for site, step in check.instance("deaths", deaths, Mapping).items():
            index = sites.index(check.one_of("each site in deaths", str(site), sites))
            lifetimes[index] = min(check.integer(f"deaths[{site!r}]", step, 0), horizon)
        if lifetimes.max() < horizon:
            raise ArgumentError("deaths must leave at least one site alive")
        steps = [np.geomspace(1, horizon, 100), np.linspace(0, horizon, 101), lifetimes]
        self.checkpoints = np.unique(np.concatenate(steps).round())[1:].astype(np.int64)
        table = rewards.means.cpu().numpy()
        means = np.stack([table[lifetimes >= t].mean(0) for t in self.checkpoints])
        self.gaps = means.max(-1, keepdims=True) - means


class Exchanges:
    """Draws the active edges of one run. Steps count from 1."""

    def __init__(self, scenario: Scenario, run: int) -> None:
        self.scenario, self._stream = scenario, Stream((scenario.seed, run, "edges"), 2)
        first, second = scenario.edges.T
        self._lifetimes = scenario.lifetimes[scenario.edges].min(-1) * (first != second)

    def between(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the edge of each step in (start, stop], and whether it delivered."""
        edge_draws, loss_draws = self._stream.rows(start, stop).T
        edges = (edge_draws * len(self._lifetimes)).astype(np.int64)
        is_alive = self._lifetimes[edges] > np.arange(start, stop)
        is_delivered = is_alive & (loss_draws >= self.scenario.loss)
        return self.scenario.edges.take(edges, 0), is_delivered

    def count(self) -> int:
        """Return the number of exchanges that are delivered in the whole run."""
        horizon, chunk = self.scenario.settings.horizon, 2**14
        spans = ((at, min(at + chunk, horizon)) for at in range(0, horizon, chunk))
        return sum(int(self.between(*span)[1].sum()) for span in spans)
