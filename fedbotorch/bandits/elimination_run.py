"""Simulates elimination by jumping from one event to the next.

An agent's pulls have a closed form until its stage changes. That happens only when it
holds the records that the stage needs, or when its view of the members changes.
"""

from collections.abc import Iterator

import networkx as nx
import numpy as np

from fedbotorch.bandits.elimination import NEVER, Elimination, PullOrder, Stage
from fedbotorch.bandits.scenario import Exchanges, OnSteps, Outcome, Scenario
from fedbotorch.bandits.streams import SeededNoise, Stream


def run_elimination(scenario: Scenario, runs: range, on_steps: OnSteps) -> Outcome:
    rules = Elimination(scenario.settings)
    outcomes = [_Run(scenario, rules, run).finish(on_steps) for run in runs]
    return tuple(map(np.stack, zip(*outcomes, strict=True)))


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


class _Records:
    """Draws each agent's records when a decision first reads them."""

    def __init__(self, scenario: Scenario, rules: Elimination, run: int) -> None:
        settings = scenario.settings
        self._rewards, self._rules = scenario.rewards, rules
        self._rng = Stream((scenario.seed, run, "rewards")).generator
        self._noise = SeededNoise((scenario.seed, run, "records"), settings.sites)
        shape = (settings.arms, len(rules.rungs), len(settings.sites))
        self._sums = np.zeros(shape, dtype=np.int64)
        self._drawn = np.zeros((settings.arms, len(settings.sites)), dtype=np.int64)
        self._decided: dict[tuple[bytes, int], Stage] = {}

    def next_stage(self, stage: Stage, members: np.ndarray) -> Stage:
        key = members.tobytes(), stage.epoch
        if key not in self._decided:
            self._decided[key] = self._rules.next_stage(
                stage, int(members.sum()), lambda *record: self._total(members, *record)
            )
        return self._decided[key]

    def first(self, sites: np.ndarray) -> np.ndarray:
        """Return the first records, `arms x sites`, after drawing those of `sites`."""
        for arm in np.flatnonzero((self._drawn[:, sites] == 0).any(-1)).tolist():
            self._total(sites, arm, 1)
        return self._sums[:, 1]

    def _total(self, members: np.ndarray, arm: int, top: int) -> int:
        rungs, sums, drawn = self._rules.rungs, self._sums[arm], self._drawn[arm]
        arms, noise = len(self._sums), self._noise
        for rung in range(drawn[members].min() + 1, top + 1):
            sites = np.flatnonzero(members & (drawn < rung))
            count = rungs[rung] - rungs[rung - 1]
            raw = self._rewards._sums(sites * arms + arm, count, self._rng)
            records = self._rules.release(raw, noise.row(rung * arms + arm)[sites])
            sums[rung, sites] = sums[rung - 1, sites] + records
            drawn[sites] = rung
        return int(sums[top, members].sum())


class _Run:
    """Simulates one run. An agent's plan is its `PullOrder` in its current stage."""

    def __init__(self, scenario: Scenario, rules: Elimination, run: int) -> None:
        self.scenario, self.rules = scenario, rules
        self.records = _Records(scenario, rules, run)
        self.beats = Heartbeats(scenario, run)
        self.now = 0
        size, arms = len(scenario.lifetimes), scenario.settings.arms
        self.arms = np.arange(arms)
        self.members = np.ones((size, size), dtype=bool)
        self.stages = [rules.first] * size
        self.needs = np.array([rules.first.needs] * size)
        first_plan = PullOrder(np.zeros(arms, np.int64), rules.caps(rules.first))
        self.plans = [first_plan] * size
        self.planned_at = [0] * size
        self.pulls = np.zeros((size, len(scenario.checkpoints) + 1, arms), np.int64)
        # The step of each record, sites x rungs x arms. Future ones follow the plan.
        self.due = np.stack([first_plan.steps_to(rules.rungs)] * size)
        self.due[:, 0] = 0
        # The step by which every living agent has released all its first records.
        self.opened_at = int(self.due[0, 1].max())
        self.first_records = self.records.first(scenario.lifetimes >= self.opened_at)
        # Entry i, j is the step by which j has released all that i's stage needs.
        self.ready = np.full((size, size), self.opened_at)
        # The step at which each agent must be updated, even with no exchange.
        self.wake_at = np.ones(size, dtype=np.int64)

    def finish(self, on_steps: OnSteps) -> Outcome:
        horizon = self.scenario.settings.horizon
        while self.now < horizon:
            start = self.now
            self._jump()
            self._step(min(self.now + 2 * len(self.stages) + 16, horizon))
            on_steps(self.now - start)
        for agent in range(len(self.stages)):
            self._record_pulls(agent)
        new_pulls = np.diff(self.pulls, axis=1)
        regret = np.einsum("ack,ck->ca", new_pulls, self.scenario.gaps)
        return regret, self.pulls[:, -1], np.array([s.leader for s in self.stages])

    def _jump(self) -> None:
        """Skip the steps in which no agent's stage or members can change."""
        lifetimes, timeout = self.scenario.lifetimes, self.scenario.settings.timeout
        until, safe = int(lifetimes[lifetimes > self.now].min()), NEVER
        for group in self.beats.components(self.now + 1):
            heard, members = self.beats.heard[group], self.members[group]
            gone = heard[:, ~group]
            if not members[:, group].all() or (gone != gone[0]).any():
                return
            if (heard[:, group] < self.opened_at).any():
                until = min(until, self.opened_at - 1)
            ready = self.ready[group]
            stuck = (gone < ready[:, ~group]).any(-1)
            until = min(until, ready.max(-1)[~stuck].min(initial=NEVER) - 1)
            members[np.arange(len(members)), group] = False
            deadlines = self.beats.heard_at[group].astype(np.int64) + timeout
            until = min(until, deadlines[members & ~group].min(initial=NEVER))
            safe = min(safe, deadlines[members].min(initial=NEVER))
        self.now = self.beats.jump(self.now, int(safe), int(until))

    def _step(self, stop: int) -> None:
        pairs, delivered = self.beats.between(self.now, stop)
        for pair, is_delivered in zip(pairs.tolist(), delivered.tolist(), strict=True):
            self.now += 1
            if is_delivered:
                self.beats.exchange(self.now, *pair)
                self.wake_at[pair[0]] = self.wake_at[pair[1]] = self.now
            for agent in (self.wake_at <= self.now).nonzero()[0].tolist():
                self._update(agent)

    def _update(self, agent: int) -> None:
        if self.now > self.scenario.lifetimes[agent]:
            self.wake_at[agent] = NEVER
            return
        heard, heard_at = self.beats.heard[agent], self.beats.heard_at[agent]
        heard[agent] = heard_at[agent] = self.now
        members = self.rules.members(self.now, heard_at, agent)
        before = self.stages[agent]
        if members.tobytes() != self.members[agent].tobytes():
            self.members[agent] = members
            self._enter(agent, self.rules.first)
        while (heard >= self.ready[agent]).all():
            self._enter(agent, self.records.next_stage(self.stages[agent], members))
        if not self.stages[agent].epoch:
            totals = self.first_records @ (members & (heard >= self.opened_at))
            self.stages[agent] = self.rules.opening(totals)
        if self.stages[agent] != before:
            self._replan(agent)
        expiry = int(heard_at[members].min()) + self.scenario.settings.timeout + 1
        own = self.ready[agent, agent]
        self.wake_at[agent] = min(expiry, own) if own > self.now else expiry

    def _enter(self, agent: int, stage: Stage) -> None:
        self.stages[agent] = stage
        # The last rung lies past the horizon, so a final stage waits for ever.
        self.needs[agent] = -1 if stage.is_final else stage.needs
        due = self.due[:, self.needs[agent], self.arms]
        self.ready[agent] = due.max(-1) * self.members[agent]

    def _replan(self, agent: int) -> None:
        plan = PullOrder(self._record_pulls(agent), self.rules.caps(self.stages[agent]))
        self.plans[agent], self.planned_at[agent] = plan, self.now
        rungs, due = self.rules.rungs, self.due[agent]
        is_ahead = rungs[:, None] > plan.pulls
        np.copyto(due, self.now + plan.steps_to(rungs), where=is_ahead)
        ready = due[self.needs, self.arms].max(-1)
        self.ready[:, agent] = ready * self.members[:, agent]

    def _record_pulls(self, agent: int) -> np.ndarray:
        """Fill in the checkpoints since the last plan, and return the pulls so far."""
        since, checkpoints = self.planned_at[agent], self.scenario.checkpoints
        first, last = checkpoints.searchsorted([since, self.now], side="right")
        steps = np.append(checkpoints[first:last], self.now)
        steps = np.minimum(steps, self.scenario.lifetimes[agent]) - since
        pulls = self.plans[agent].after(steps)
        self.pulls[agent, first + 1 : last + 1] = pulls[:-1]
        return pulls[-1]
