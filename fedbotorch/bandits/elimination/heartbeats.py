"""Who has heard what from whom in a simulation.

An exchange passes on all that either end knows. So an agent holds exactly the records
that their origin had released by the last heartbeat that reached it.
"""

import networkx as nx
import numpy as np

from fedbotorch.bandits.scenario import Exchanges, Scenario


class Heartbeats:
    """One run's knowledge, which does not depend on the rewards.

    Attributes:
        heard: `sites x sites`. Entry i, j is the step of j's last heartbeat that
            has reached i.
        news: `sites x sites`. The step at which that heartbeat reached i.
    """

    def __init__(self, scenario: Scenario, run: int) -> None:
        self._scenario = scenario
        self.exchanges = Exchanges(scenario, run)
        size = len(scenario.lifetimes)
        self.heard = np.zeros((size, size), dtype=np.int32)
        self.news = np.zeros((size, size), dtype=np.int32)
        self._islands: dict[int, list[np.ndarray]] = {}

    def exchange(self, step: int, first: int, second: int) -> None:
        heard = self.heard
        heard[first, first] = heard[second, second] = step
        self.news[first][heard[second] > heard[first]] = step
        self.news[second][heard[first] > heard[second]] = step
        heard[first] = heard[second] = np.maximum(heard[first], heard[second])

    def islands(self, step: int) -> list[np.ndarray]:
        """Masks of the groups that can still reach each other at `step`."""
        living = np.flatnonzero(self._scenario.lifetimes >= step)
        if len(living) not in self._islands:
            graph = self._scenario.topology.graph
            groups = nx.connected_components(graph.subgraph(living.tolist()))
            everyone = np.arange(len(graph))
            self._islands[len(living)] = [np.isin(everyone, [*g]) for g in groups]
        return self._islands[len(living)]

    def jump(self, now: int, safe: int, until: int) -> int:
        """Advance from `now` towards `until`, without replaying every exchange.

        An island is a group of agents that can still reach each other, and a flood is a
        span of steps in which each of them hears from all the others. After a flood
        nothing earlier matters to `heard` or `news`, so only the exchanges from the
        last flood on are replayed. It stops early where an agent might time out.

        Args:
            safe: A step up to which it is known that no agent times out.
            until: No agent may die before this step.

        Returns:
            The step reached.
        """
        islands = self.islands(now + 1)
        start = stop = now
        while stop < min(safe, until):
            stop = min(safe, until)
            flood = self._last_flood(start, stop, islands)
            if flood is None:
                break
            start, safe = flood, flood + self._scenario.settings.timeout
        for exchange in self.exchanges.delivered(start, stop):
            self.exchange(*exchange)
        return stop

    def _last_flood(
        self, start: int, stop: int, islands: list[np.ndarray]
    ) -> int | None:
        """The start of the shortest flood that ends at `stop`, if the span has one."""
        sizes = (np.sum(islands, 1) @ np.array(islands)).tolist()
        # Each agent's bits are those whom its news reaches by `stop`.
        reached = [1 << agent for agent in range(len(sizes))]
        unfinished = {agent for agent, size in enumerate(sizes) if size > 1}
        for step, a, b in self.exchanges.delivered(start, stop, backwards=True):
            reached[a] = reached[b] = both = reached[a] | reached[b]
            if both.bit_count() == sizes[a]:
                unfinished -= {a, b}
                if not unfinished:
                    return step - 1
        return None if unfinished else stop
