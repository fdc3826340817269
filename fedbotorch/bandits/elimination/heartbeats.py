"""Tracks what the agents of a simulation have heard from each other."""

from collections.abc import Iterator

import networkx as nx
import numpy as np

from fedbotorch.bandits.scenario import Exchanges, Scenario


class Heartbeats(Exchanges):
    """Tracks which heartbeats have reached which agents, whatever the rewards.

    An exchange passes on all that either end knows. So an agent holds exactly the
    records that their origin had released by the last heartbeat that reached it.

    Attributes:
        heard: Entry i, j is the step of j's last heartbeat that has reached i.
        heard_at: Entry i, j is the step at which that heartbeat reached i.
    """

    def __init__(self, scenario: Scenario, run: int) -> None:
        super().__init__(scenario, run)
        size = len(scenario.lifetimes)
        self.heard, self.heard_at = np.zeros((2, size, size), dtype=np.int32)
        self._components: dict[int, list[np.ndarray]] = {}

    def exchange(self, step: int, first: int, second: int) -> None:
        heard = self.heard
        heard[first, first] = heard[second, second] = step
        self.heard_at[first][heard[second] > heard[first]] = step
        self.heard_at[second][heard[first] > heard[second]] = step
        heard[first] = heard[second] = np.maximum(heard[first], heard[second])

    def components(self, step: int) -> list[np.ndarray]:
        """Return a mask for each connected component of the agents alive at `step`."""
        living = np.flatnonzero(self.scenario.lifetimes >= step)
        if len(living) not in self._components:
            graph = self.scenario.settings.topology.graph
            groups = nx.connected_components(graph.subgraph(living.tolist()))
            everyone = np.arange(len(graph))
            self._components[len(living)] = [np.isin(everyone, [*g]) for g in groups]
        return self._components[len(living)]

    def jump(self, now: int, safe: int, until: int) -> int:
        """Advance from `now` towards `until`, without replaying every exchange.

        A flood is a span of steps in which each agent hears from its whole component.
        After a flood nothing earlier matters, so only the exchanges from the last flood
        on are replayed. It stops early where an agent might time out, and returns the
        step reached.

        Args:
            safe: A step up to which it is known that no agent times out.
            until: No agent may die before this step.
        """
        start = stop = now
        while stop < min(safe, until):
            stop = min(safe, until)
            flood = self._last_flood(start, stop)
            if flood is None:
                break
            start, safe = flood, flood + self.scenario.settings.timeout
        for exchange in self.delivered(start, stop):
            self.exchange(*exchange)
        return stop

    def delivered(self, start: int, stop: int, order: int = 1) -> Iterator[list[int]]:
        """Yield each delivery's step and two agents, backwards if `order` is −1."""
        chunk = max(128, len(self.scenario.edges))
        for end in range(stop, start, -chunk)[::-order]:
            begin = max(start, end - chunk)
            pairs, is_delivered = self.between(begin, end)
            rows = np.column_stack([np.arange(begin, end) + 1, pairs])
            yield from rows[is_delivered][::order].tolist()

    def _last_flood(self, start: int, stop: int) -> int | None:
        """Return the start of the shortest flood that ends at `stop`, if any."""
        components = np.array(self.components(stop))
        sizes = (components.sum(1) @ components).tolist()
        # Each agent's bits are the agents that its heartbeat reaches by `stop`.
        reached = [1 << agent for agent in range(len(sizes))]
        unfinished = {agent for agent, size in enumerate(sizes) if size > 1}
        for step, a, b in self.delivered(start, stop, order=-1):
            reached[a] = reached[b] = both = reached[a] | reached[b]
            if both.bit_count() == sizes[a]:
                unfinished -= {a, b}
                if not unfinished:
                    return step - 1
        return None if unfinished else stop
