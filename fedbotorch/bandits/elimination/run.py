"""One simulated run of elimination, from event to event.

An agent's pulls have a closed form until its stage changes. That happens only when it
holds the records that the stage needs, or when its view of the members changes.
"""

import numpy as np

from fedbotorch.bandits.elimination.heartbeats import Heartbeats
from fedbotorch.bandits.elimination.order import NEVER, PullOrder
from fedbotorch.bandits.elimination.rules import Elimination, SeededNoise, Stage
from fedbotorch.bandits.scenario import Outcome, Scenario, Tick
from fedbotorch.bandits.streams import generator


def run_elimination(scenario: Scenario, runs: range, tick: Tick) -> Outcome:
    rules = Elimination(scenario.settings)
    outcomes = [_Run(scenario, rules, run).finish(tick) for run in runs]
    return Outcome(*map(np.stack, zip(*outcomes, strict=True)))


class _Records:
    """All agents' records, each drawn when a decision first reads it."""

    def __init__(self, scenario: Scenario, rules: Elimination, run: int) -> None:
        settings = scenario.settings
        self._rewards, self._rules = scenario.rewards, rules
        self._generator = generator((scenario.seed, run, "rewards"))
        self._noise = SeededNoise(settings, scenario.seed, run)
        shape = (settings.arms, len(rules.rungs), len(settings.sites))
        self._sums = np.zeros(shape, dtype=np.int64)
        self._drawn = np.zeros((settings.arms, len(settings.sites)), dtype=np.int64)
        self._decided: dict[tuple[bytes, int], Stage] = {}

    def following(self, stage: Stage, members: np.ndarray) -> Stage:
        key = members.tobytes(), stage.epoch
        if key not in self._decided:
            self._decided[key] = self._rules.following(
                stage, int(members.sum()), lambda *record: self._total(members, *record)
            )
        return self._decided[key]

    def _total(self, members: np.ndarray, arm: int, top: int) -> int:
        rungs, sums, drawn = self._rules.rungs, self._sums[arm], self._drawn[arm]
        for rung in range(drawn[members].min() + 1, top + 1):
            sites = np.flatnonzero(members & (drawn < rung))
            count = rungs[rung] - rungs[rung - 1]
            raw = self._rewards._source.sums(sites, arm, count, self._generator)
            records = self._rules.records(raw, self._noise.uniforms(arm, rung)[sites])
            sums[rung, sites] = sums[rung - 1, sites] + records
            drawn[sites] = rung
        return int(sums[top, members].sum())


class _Run:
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
        self.plans = [
            PullOrder(np.zeros(arms, np.int64), rules.caps(rules.first))
        ] * size
        self.planned_at = [0] * size
        self.pulls = np.zeros((size, len(scenario.checkpoints) + 1, arms), np.int64)
        # The step of each record, sites x rungs x arms. Future ones follow the plan.
        self.due = np.stack([self.plans[0].steps_to(rules.rungs)] * size)
        self.due[:, 0] = 0
        # Entry i, j is the step by which j has released all that i's stage needs.
        self.ready = np.full((size, size), self.due[0, 1].max())
        # The step at which each agent must look again, even with no exchange.
        self.alarms = np.ones(size, dtype=np.int64)

    def finish(self, tick: Tick) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        horizon = self.scenario.settings.horizon
        while self.now < horizon:
            start = self.now
            self._jump()
            self._step(min(self.now + 2 * len(self.stages) + 16, horizon))
            tick(self.now - start)
        for agent in range(len(self.stages)):
            self._settle(agent)
        gaps = self.scenario.checkpoint_gaps
        regret = np.einsum("ack,ck->ca", np.diff(self.pulls, axis=1), gaps)
        return regret, self.pulls[:, -1], np.array([s.leader for s in self.stages])

    def _jump(self) -> None:
        """Skip the steps in which no agent's stage or members can change."""
        lifetimes, timeout = self.scenario.lifetimes, self.scenario.settings.timeout
        until, safe = int(lifetimes[lifetimes > self.now].min()), NEVER
        for island in self.beats.islands(self.now + 1):
            heard, members = self.beats.heard[island], self.members[island]
            gone = heard[:, ~island]
            if not members[:, island].all() or (gone != gone[0]).any():
                return
            ready = self.ready[island]
            stuck = (gone < ready[:, ~island]).any(-1)
            until = min(until, ready.max(-1)[~stuck].min(initial=NEVER) - 1)
            members[np.arange(len(members)), island] = False
            deadlines = self.beats.news[island].astype(np.int64) + timeout
            until = min(until, deadlines[members & ~island].min(initial=NEVER))
            safe = min(safe, deadlines[members].min(initial=NEVER))
        self.now = self.beats.jump(self.now, int(safe), int(until))

    def _step(self, stop: int) -> None:
        pairs, through = self.beats.exchanges.between(self.now, stop)
        for pair, is_delivered in zip(pairs.tolist(), through.tolist(), strict=True):
            self.now += 1
            if is_delivered:
                self.beats.exchange(self.now, *pair)
                self.alarms[pair[0]] = self.alarms[pair[1]] = self.now
            for agent in (self.alarms <= self.now).nonzero()[0].tolist():
                self._review(agent)

    def _review(self, agent: int) -> None:
        if self.now > self.scenario.lifetimes[agent]:
            self.alarms[agent] = NEVER
            return
        heard, news = self.beats.heard[agent], self.beats.news[agent]
        heard[agent] = news[agent] = self.now
        members = self.rules.members(self.now, news, agent)
        before = self.stages[agent]
        if members.tobytes() != self.members[agent].tobytes():
            self.members[agent] = members
            self._enter(agent, self.rules.first)
        while (heard >= self.ready[agent]).all():
            self._enter(agent, self.records.following(self.stages[agent], members))
        if self.stages[agent] != before:
            self._replan(agent)
        alarm = int(news[members].min()) + self.scenario.settings.timeout + 1
        own = self.ready[agent, agent]
        self.alarms[agent] = min(alarm, own) if own > self.now else alarm

    def _enter(self, agent: int, stage: Stage) -> None:
        self.stages[agent] = stage
        # The last rung lies past the horizon, so a final stage waits for ever.
        self.needs[agent] = -1 if stage.is_final else stage.needs
        due = self.due[:, self.needs[agent], self.arms]
        self.ready[agent] = due.max(-1) * self.members[agent]

    def _replan(self, agent: int) -> None:
        plan = PullOrder(self._settle(agent), self.rules.caps(self.stages[agent]))
        self.plans[agent], self.planned_at[agent] = plan, self.now
        rungs, due = self.rules.rungs, self.due[agent]
        np.copyto(
            due, self.now + plan.steps_to(rungs), where=rungs[:, None] > plan.pulls
        )
        ready = due[self.needs, self.arms].max(-1)
        self.ready[:, agent] = ready * self.members[:, agent]

    def _settle(self, agent: int) -> np.ndarray:
        """Note the pulls at the checkpoints since the last plan, and return today's."""
        since, checkpoints = self.planned_at[agent], self.scenario.checkpoints
        first, last = checkpoints.searchsorted([since, self.now], side="right")
        steps = np.append(checkpoints[first:last], self.now)
        steps = np.minimum(steps, self.scenario.lifetimes[agent]) - since
        pulls = self.plans[agent].after(steps)
        self.pulls[agent, first + 1 : last + 1] = pulls[:-1]
        return pulls[-1]
