"""The gossip graph, with its nodes matched to sites."""

import reprlib
from collections.abc import Sequence
from functools import cached_property

import networkx as nx
import numpy as np
from scipy.sparse import csgraph

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError

MAX_AGENTS = 5_000
# The default timeout allows each edge on the longest path so many turns, and the agent
# with the fewest neighbours so many. A star's leaves are near, but seldom speak.
_MIN_TIMEOUT, _TURNS_PER_HOP, _TURNS_PER_AGENT = 1000, 4, 30


class Topology:
    """A connected graph on the numbers of `sites`.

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

    @cached_property
    def lambda2(self) -> float:
        """The second largest eigenvalue of I − Laplacian / (2·edges)."""
        if len(self.sites) == 1:
            return 0.0
        laplacian = nx.laplacian_matrix(self.graph).toarray()
        return float(1 - np.linalg.eigvalsh(laplacian)[1] / (2 * self.graph.size()))

    @property
    def timeout(self) -> int:
        """Steps in which news of a living agent all but surely reaches every other."""
        edges = self.graph.size()
        paths = csgraph.shortest_path(nx.adjacency_matrix(self.graph), unweighted=True)
        fewest = max(1, min(degree for _, degree in self.graph.degree))
        crossing = _TURNS_PER_HOP * edges * int(paths.max())
        return max(_MIN_TIMEOUT, crossing, _TURNS_PER_AGENT * edges // fewest)
