"""The checked settings of a bandit problem: its graph, its arms and its policy."""

import reprlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
from scipy.sparse import csgraph

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError

MAX_AGENTS = 5_000
MAX_ARMS = 1_000
MAX_HORIZON = 10**9

PRIVATE_UCB = ("fed-ucb", "laplace-ucb", "naive-ucb")
GOSSIPING = ("elimination", "gossip-ucb", *PRIVATE_UCB)
POLICIES = (*GOSSIPING, "local-ucb", "central-ucb")

Labels = tuple[int, ...] | tuple[str, ...]


def labels(name: str, value: Any, most: int) -> Labels:
    """Return a list's distinct names, or the numbers from 0 for a count."""
    if isinstance(check.unwrap(value), int):
        return tuple(range(check.integer(name, value, 1, most)))
    names = [
        check.instance(f"each of {name}", each, str)
        for each in check.ordered(name, value)
    ]
    check.integer(f"the number of {name}", len(names), 1, most)
    doubled, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ArgumentError(f"{name} has {doubled!r} twice")
    return tuple(names)


class Topology:
    """A connected gossip graph whose nodes are the indices of `sites`.

    Nodes are matched to `sites` by name, and the nodes 0 to N − 1 by position. Without
    `sites`, any other nodes name the sites, in the graph's order.
    """

    def __init__(self, graph: nx.Graph, sites: Sequence[str] | None = None) -> None:
        if not isinstance(graph, nx.Graph) or graph.is_directed():
            check.refuse("graph", "an undirected networkx graph", graph)
        size = check.integer("the number of nodes in graph", len(graph), 1, MAX_AGENTS)
        names = [str(node) for node in graph]
        if len(set(names)) < size:
            check.refuse("the nodes of graph", "different as text", list(graph))
        if not nx.is_connected(graph):
            _, apart, *_ = sorted(nx.connected_components(graph), key=len, reverse=True)
            raise ArgumentError(
                f"graph must be connected, but no path leads from "
                f"{reprlib.repr(sorted(map(str, apart)))} to the other nodes"
            )
        numbers = [str(number) for number in range(size)]
        order = numbers if set(names) == set(numbers) else names
        if sites is not None and set(sites) == set(names):
            order = list(sites)
        elif sites is not None and (order is names or len(sites) != size):
            raise ArgumentError(
                f"graph must have one node for each of the {len(sites)} sites, but "
                f"has {size}; unmatched: {reprlib.repr(sorted({*sites} ^ {*names}))}"
            )
        self.sites = tuple(order if sites is None else sites)
        place = {name: number for number, name in enumerate(order)}
        pairs = {tuple(sorted(place[str(n)] for n in edge)) for edge in graph.edges()}
        self.graph = nx.empty_graph(size)
        self.graph.add_edges_from(sorted((a, b) for a, b in pairs if a != b))

    @property
    def lambda2(self) -> float:
        """Return the second largest eigenvalue of I − Laplacian / (2·edges)."""
        if len(self.sites) == 1:
            return 0.0
        laplacian = nx.laplacian_matrix(self.graph).toarray()
        return float(1 - np.linalg.eigvalsh(laplacian)[1] / (2 * self.graph.size()))

    def default_timeout(self) -> int:
        """Return the steps in which a heartbeat almost surely reaches every agent."""
        edges = self.graph.size()
        paths = csgraph.shortest_path(nx.adjacency_matrix(self.graph), unweighted=True)
        fewest = max(1, min(degree for _, degree in self.graph.degree))
        # Allow 4 exchanges on each edge of the longest path, and 30 for the agent with
        # the fewest neighbours: a star's leaves are near, but seldom speak.
        return max(1000, 4 * edges * int(paths.max()), 30 * edges // fewest)


class Settings:
    """Checks and holds the arguments that `simulate` and `Agent` have in common."""

    def __init__(
        self,
        topology: Topology,
        arms: int,
        policy: str,
        horizon: int,
        epsilon: float | None,
        timeout: int | None,
        width: float = 1.0,
        lead: int | None = None,
    ) -> None:
        self.topology, self.sites, self.arms = topology, topology.sites, arms
        self.policy = check.one_of("policy", policy, POLICIES)
        self.horizon = check.integer("horizon", horizon, arms, MAX_HORIZON)
        timeout = topology.default_timeout() if timeout is None else timeout
        self.timeout = min(check.integer("timeout", timeout, 1), MAX_HORIZON)
        self.width = check.positive("width", width)
        if policy == "elimination" and self.width != 1:
            check.refuse("width", "1 for 'elimination', to keep its confidence", width)
        self.lead = (
            None if lead is None else check.integer("lead", lead, 1, MAX_HORIZON)
        )
        if self.lead and policy != "elimination":
            raise ArgumentError(f"policy {policy!r} drops no arms, so it takes no lead")
        self.epsilon = None if epsilon is None else check.positive("epsilon", epsilon)
        if self.epsilon and not 1e-4 <= self.epsilon <= 1e6:
            check.refuse("epsilon", "between 0.0001 and 1,000,000", self.epsilon)
        if self.epsilon and policy not in ("elimination", *PRIVATE_UCB):
            raise ArgumentError(
                f"policy {policy!r} adds no noise, so it takes no epsilon; "
                "'elimination' and 'fed-ucb' are private"
            )
        if not self.epsilon and policy in PRIVATE_UCB:
            raise ArgumentError(
                f"policy {policy!r} needs an epsilon; 'gossip-ucb' runs without privacy"
            )
