"""The algorithms' parts, against independent answers."""

import math

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedbotorch.bandits import elimination
from fedbotorch.bandits.elimination import NEVER, PullOrder, Sample, margin
from fedbotorch.bandits.elimination_run import Heartbeats
from fedbotorch.bandits.settings import Settings, Topology
from fedbotorch.bandits.ucb import UCB
from tests.bandits.helpers import scenario

CPU = torch.device("cpu")


def settings(policy, epsilon=None, horizon=500):
    return Settings(Topology(nx.path_graph("abcd")), 3, policy, horizon, epsilon, 99)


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


@pytest.mark.parametrize("mean", [0.01, 0.1, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("risk", [0.05, 1e-7])
def test_equal_arms_exceed_the_margin_within_the_risk(mean, risk):
    leader, rival = Sample(400, 0), Sample(60, 0)
    wins = np.arange(401)
    bars = [n / 400 - margin(leader, rival, n / 400, None, risk) for n in wins]
    beaten = stats.binom.cdf(np.ceil(np.array(bars) * 60) - 1, 60, mean)
    assert stats.binom.pmf(wins, 400, mean) @ beaten <= risk


@pytest.mark.parametrize("epsilon", [0.05, 1.0])
def test_the_margin_allows_for_the_noise_and_for_unequal_sites(epsilon):
    rng, risk = np.random.default_rng(0), 0.05

    def means(pulls, records, chances):
        wins = rng.binomial(pulls, chances, (2000, 2)).sum(-1)
        noise = rng.laplace(0, 1 / epsilon, (2000, 2 * records)).sum(-1)
        return Sample(2 * pulls, 2 * records), (wins + noise) / (2 * pulls)

    leader, ahead = means(200, 8, [0.95, 0.75])
    rival, behind = means(30, 3, [0.85, 0.85])
    margins = np.array([margin(leader, rival, m, epsilon, risk) for m in ahead])
    assert np.mean(ahead - behind > margins) <= risk
    # It is not far too wide either.
    assert np.mean(ahead - behind > margins / 2) > risk


def test_the_margin_is_hoeffdings_at_a_half_and_narrower_towards_the_ends():
    leader, rival, risk = Sample(50_000, 9), Sample(10_000, 5), 1e-6
    hoeffding = math.sqrt(math.log(1 / risk) / 2 * (1 / 50_000 + 1 / 10_000))
    middle, high, low = (
        margin(leader, rival, mean, None, risk) for mean in (0.5, 0.95, 0.05)
    )
    assert middle == pytest.approx(hoeffding, rel=0.01)
    assert max(high, low) < 0.55 * hoeffding


@pytest.mark.parametrize("epsilon", [None, 1e-4, 1.0, 1e6])
@pytest.mark.parametrize("horizon", [3, 1000, 10**9])
def test_all_the_tests_together_risk_one_in_the_horizon(epsilon, horizon):
    rules = elimination.Elimination(settings("elimination", epsilon, horizon=horizon))
    epochs = (rules.rungs[1 + elimination.LEAD :] <= horizon).sum()
    assert 2 * epochs * rules._delta <= 1 / horizon
    assert rules.rungs[-1] > horizon
    assert (np.diff(rules.rungs) > 0).all()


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
