"""The built-in graphs, and instances on which no site finds the best arm alone."""

from collections.abc import Callable

import networkx as nx
import torch

from fedbotorch import checks as check
from fedbotorch.bandits.rewards import Rewards


def triangle(last: tuple[float, float, float] = (0.6, 0.6, 0.6)) -> Rewards:
    """Make three sites with a favourite arm each. The fifth arm is best for all."""
    rows = [
        [0.30, 0.25, 0.30, 0.80],
        [0.30, 0.25, 0.75, 0.35],
        [0.30, 0.70, 0.30, 0.35],
    ]
    return Rewards.from_means([[*r, mean] for r, mean in zip(rows, last, strict=True)])


def fragile() -> Rewards:
    """Make the triangle with a last arm that is best only while site 2 lives."""
    return triangle((0.45, 0.45, 0.90))


def favourites(sites: int = 10) -> Rewards:
    """Make nine arms 0.1 to 0.3 below a tenth. Site i overrates arm i mod 10 by 0.4."""
    arms = torch.arange(10, dtype=torch.float64)
    means = torch.where(arms < 9, 0.3 + 0.025 * arms, 0.6)
    is_favourite = (torch.arange(sites)[:, None] % 10 == arms).double()
    return Rewards.from_means(means + 0.4 * (is_favourite - 0.1))


# Each instance's rewards, and the name of its graph.
INSTANCES: dict[str, tuple[Callable[[], Rewards], str]] = {
    "triangle": (triangle, "complete"),
    "ring": (favourites, "ring"),
    "fragile": (fragile, "complete"),
}

GRAPHS: dict[str, Callable[[int], nx.Graph]] = {
    "complete": nx.complete_graph,
    # A random graph, with four neighbours for a site on average.
    "sparse": lambda n: nx.connected_watts_strogatz_graph(n, min(4, n), 1.0, seed=0),
    "star": lambda n: nx.star_graph(n - 1),
    "ring": nx.cycle_graph,
    "path": nx.path_graph,
}


def graph(name: str, sites: int) -> nx.Graph:
    return GRAPHS[check.one_of("--graph", name, GRAPHS)](sites)


def instance(name: str) -> tuple[Rewards, nx.Graph]:
    make, shape = INSTANCES[check.one_of("--instance", name, INSTANCES)]
    rewards = make()
    return rewards, graph(shape, len(rewards.sites))
