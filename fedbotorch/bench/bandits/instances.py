"""Bandit instances on which no site can find the best arm alone."""

from collections.abc import Callable

import networkx as nx
import torch

from fedbotorch import checks as check
from fedbotorch.bandits import Rewards


def triangle(last: tuple[float, float, float] = (0.6, 0.6, 0.6)) -> Rewards:
    """Three sites with a favourite each. The last of the five arms is best for all."""
    rows = [
        [0.30, 0.25, 0.30, 0.80],
        [0.30, 0.25, 0.75, 0.35],
        [0.30, 0.70, 0.30, 0.35],
    ]
    return Rewards.from_means([[*r, mean] for r, mean in zip(rows, last, strict=True)])


def fragile() -> Rewards:
    """The triangle, with a last arm that is best only for as long as site 2 lives."""
    return triangle((0.45, 0.45, 0.90))


def favourites(sites: int = 10) -> Rewards:
    """Ten arms, 0.1 to 0.3 below the last. Site i overrates arm i mod 10 by 0.4."""
    arms = torch.arange(10, dtype=torch.float64)
    means = torch.where(arms < 9, 0.3 + 0.025 * arms, 0.6)
    is_favourite = (torch.arange(sites)[:, None] % 10 == arms).double()
    return Rewards.from_means(means + 0.4 * (is_favourite - 0.1))


def _sparse(sites: int) -> nx.Graph:
    """Random, with four neighbours for a site on average."""
    return nx.connected_watts_strogatz_graph(sites, min(4, sites), 1.0, seed=0)


# Each with the name of its graph.
INSTANCES: dict[str, tuple[Callable[[], Rewards], str]] = {
    "triangle": (triangle, "complete"),
    "ring": (favourites, "ring"),
    "fragile": (fragile, "complete"),
}

GRAPHS: dict[str, Callable[[int], nx.Graph]] = {
    "complete": nx.complete_graph,
    "sparse": _sparse,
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
