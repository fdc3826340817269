"""The algorithms' parts, against independent answers."""

import bisect
import math
from functools import partial

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedbotorch.bandits.bounds import Sample, upper_bound
from fedbotorch.bandits.elimination import NEVER, Elimination, PullOrder
from fedbotorch.bandits.elimination_run import Heartbeats
from fedbotorch.bandits.settings import Settings, Topology
from fedbotorch.bandits.ucb import UCB
from fedbotorch.privacy.laplace import UNITS
from tests.bandits.helpers import scenario

CPU = torch.device("cpu")


def settings(policy, epsilon=None, horizon=500, lead=None):
    topology = Topology(nx.path_graph("abcd"))
    return Settings(topology, 3, policy, horizon, epsilon, 99, lead=lead)


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 15)), min_size=1), st.data()
)
def test_a_plan_in_closed_form_equals_its_steps(arms, data):
    pulls, caps = np.array(arms[:6]).T
    caps[data.draw(st.integers(0, len(caps) - 1))] = NEVER
    plan, history = PullOrder(pulls, caps), [pulls]
    due = np.full((20, len(caps)), NEVER)
    for step in range(1, 121):
        arm = PullOrder(history[-1], caps).next_arm()
        history.append(history[-1] + (np.arange(len(caps)) == arm))
        if history[-1][arm] < len(due):
            due[history[-1][arm], arm] = step
    assert np.array_equal(plan.after(np.arange(121)), history)
    assert np.array_equal(plan.steps_to(np.arange(20)), due)


@pytest.mark.parametrize("epsilon", [None, 1e-4, 1.0, 1e6])
@pytest.mark.parametrize("horizon", [3, 1000, 10**9])
def test_all_the_bounds_together_risk_one_in_the_horizon(epsilon, horizon):
    rules = Elimination(settings("elimination", epsilon, horizon=horizon))
    reached = range(1, (rules.rungs <= horizon).sum())
    risk = sum(rules.upper_risk(rung) + 2 * rules.lower_risk() for rung in reached)
    assert risk == pytest.approx(1 / horizon if reached else 0)
    assert rules.rungs[-1] > horizon
    assert (np.diff(rules.rungs) > 0).all()


@pytest.mark.parametrize("epsilon", [None, 1.0])
def test_an_arms_upper_bounds_all_hold_within_the_risk_and_use_much_of_it(epsilon):
    rules, runs = Elimination(settings("elimination", epsilon, horizon=100)), 100_000
    rng, totals, has_failed = np.random.default_rng(0), np.zeros(runs), False
    for rung, pulls in enumerate(np.diff(rules.rungs)[:-1], 1):
        totals += rng.binomial(pulls, [0.5, 0.55, 0.65, 0.7], (runs, 4)).sum(-1)
        totals += rng.laplace(0, 1 / (epsilon or math.inf), (runs, 4)).sum(-1)
        sample = Sample(4 * int(rules.rungs[rung]), 4 * rung, epsilon)
        bound = partial(upper_bound, sample, risk=rules.upper_risk(rung))
        ordered = np.sort(totals)
        has_failed |= totals < ordered[bisect.bisect(ordered, 0.6, key=bound)]
    assert 0.15 / 100 < has_failed.mean() < 0.99 / 100


def stages(rules, means):
    """All stages that the horizon allows, if an arm's mean at a rung is as given."""

    def total(arm, rung):
        return round(means(arm, rung) * 4 * rules.rungs[rung] * UNITS)

    stage = rules.first
    while not stage.is_final and max(stage.needs) < len(rules.rungs) - 1:
        yield (stage := rules.next_stage(stage, 4, total))


def test_a_best_arm_that_starts_badly_waits_and_then_wins():
    rules = Elimination(settings("elimination", 1.0, horizon=10**6))

    def means(arm, rung):
        return [0.9, 0.55, 0.4][arm] if rung == 1 else [0.5, 0.1, 0.6][arm]

    first, *_, last = stages(rules, means)
    assert (first.leader, first.needs) == (0, (2, 1, 1))
    assert last.active == (2,)


@pytest.mark.parametrize("lead", [None, 200])
def test_a_rival_that_is_too_close_to_call_waits_unless_a_lead_is_set(lead):
    rules = Elimination(settings("elimination", None, horizon=10**4, lead=lead))
    sample = Sample(4 * int(rules.rungs[1]), 4, None)
    # This rival's first upper bound stays between the leader's two bounds.
    best = upper_bound(sample, sample.rewards / 4, rules.upper_risk(1))
    *before, last = stages(rules, lambda arm, _: [best, 0.25, 0.0][arm])
    if lead is None:
        assert (last.active, last.needs[1:]) == ((0, 1), (1, 1))
        return
    waited = max(stage.needs[0] for stage in before if stage.needs[1] == 1)
    assert 200 <= rules.rungs[waited] / rules.rungs[1] < 200 * 1.3
    assert (last.active, last.needs[1:]) == ((0,), (2, 1))


@pytest.mark.parametrize("seed", range(6))
def test_a_jump_lands_where_stepping_does(seed):
    graph = [nx.cycle_graph(6), nx.star_graph(4), nx.path_graph(5)][seed % 3]
    deaths = {2: 0} if seed > 2 else {}
    world = scenario(
        graph, 3000, seed=seed, loss=0.3, deaths=deaths, timeout=40 * seed + 60
    )
    jumping, stepping = Heartbeats(world, 0), Heartbeats(world, 0)
    timeout = world.settings.timeout
    reached = jumping.jump(0, timeout, 3000)
    together = sum(np.outer(i, i) for i in stepping.components(1)) > np.eye(len(graph))
    for step, *pair in stepping.delivered(0, reached):
        assert step - 1 - stepping.heard_at[together].min() <= timeout
        stepping.exchange(step, *pair)
    assert reached >= timeout
    assert np.array_equal(jumping.heard, stepping.heard)
    assert np.array_equal(jumping.heard_at, stepping.heard_at)


@pytest.mark.parametrize(
    ("policy", "epsilon"), [("gossip-ucb", None), ("fed-ucb", 500)]
)
def test_ucb_follows_the_papers_formulas_and_keeps_the_invariant(policy, epsilon):
    ucb, rng = UCB(settings(policy, epsilon), 4, CPU), np.random.default_rng(0)
    most, lagged = np.zeros((3, 4)), 0
    for t in range(1, 501):
        ties = 1 + rng.random((3, 1))
        arms = ucb.choose(t, torch.from_numpy(ties))
        n = ucb.pulls.numpy().copy()
        if t <= 3:
            assert (arms == t - 1).all()
        else:
            tree = 128 * 4 * math.log(500) ** 2 * math.log(t) * np.log(n + 1) / n**2
            variance = 1 / n + (tree / epsilon**2 if epsilon else 0)
            index = ucb.estimates.numpy() + np.sqrt(2 * 4 * math.log(t) * variance)
            lags = n < most - 4
            lagged += lags.sum()
            expected = np.where(lags.any(0), (lags * ties).argmax(0), index.argmax(0))
            assert arms.tolist() == expected.tolist()
        # The last agent seldom talks, and so falls behind.
        pair = rng.choice(3 if t % 50 else 4, 2, replace=False)
        most[:, pair] = np.maximum(most, n)[:, pair].max(1, keepdims=True)
        ends = torch.from_numpy(pair).expand(3, 2)
        own = ucb.share(ends)
        ucb.merge(ends, own, (own[0].flip(1), own[1].flip(1)))
        assert torch.allclose(*ucb.estimates[:, pair].T)
        rewards = (arms == torch.tensor([0, 0, 1, 2])).double()
        ucb.observe(arms, rewards, torch.from_numpy(rng.random((4, 2))))
        assert torch.allclose(ucb.estimates.sum(1), ucb.means.sum(1), atol=1e-12)
    assert lagged
