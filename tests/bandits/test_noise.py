"""The mechanisms themselves, since regret cannot show that the noise is right."""

import math
import random
from collections import Counter as Tally
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import stats

from fedbotorch import bandits
from fedbotorch.privacy import laplace
from fedbotorch.privacy.laplace import UNITS, TreeCounter
from tests.bandits.helpers import BIASED, agents_on, play, scenario, stacks

PRIVATE = ["elimination", "fed-ucb", "laplace-ucb", "naive-ucb"]


@pytest.fixture
def releases(monkeypatch):
    """The raw sums, the ε and the result of every call to the mechanism."""
    calls, release = [], laplace.release

    def spy(sums, epsilon, uniforms):
        calls.append((sums.clone(), epsilon, release(sums, epsilon, uniforms)))
        return calls[-1][2]

    monkeypatch.setattr(laplace, "release", spy)
    return calls


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize(
    "scale", [Fraction(3, 4), Fraction(7, 2), UNITS / Fraction(0.3)]
)
def test_the_noise_is_discrete_laplace(scale, is_exact):
    sums = torch.full((10_000,), 5.0, dtype=torch.float64)
    uniforms = torch.from_numpy(np.random.default_rng(0).random((len(sums), 2)))
    noised = laplace.release(sums, UNITS / scale, None if is_exact else uniforms)
    noise = (noised - sums).numpy()
    assert (noise == noise.round()).all()
    law = stats.dlaplace(float(1 / scale))
    cuts = np.unique(law.ppf(np.linspace(0.01, 0.99, 25)))
    seen = np.bincount(np.searchsorted(cuts, noise))
    expected = np.diff([0, *law.cdf(cuts), 1]) * len(noise)
    # The exact sampler takes no seed, so its test must fail by chance more rarely.
    assert stats.chisquare(seen, expected).pvalue > (1e-7 if is_exact else 0.001)


@pytest.mark.parametrize("epsilon", [1e-4, 0.3, 0.7, 1, 3, 1e6])
@pytest.mark.parametrize("share", [1, 7, 17, 10**9])
def test_the_exact_sampler_rounds_its_scale_up(monkeypatch, epsilon, share):
    from opendp import measurements, mod

    flags, scale = set(mod.GLOBAL_FEATURES), UNITS * share / Fraction(epsilon)
    spent = laplace._mechanism(scale).map(UNITS)
    assert spent == pytest.approx(epsilon / share, rel=1e-12)
    monkeypatch.setattr(measurements, "make_laplace", lambda *given: given[-1])
    assert Fraction(laplace._mechanism.__wrapped__(scale)) >= scale
    assert flags == mod.GLOBAL_FEATURES


def run_tree(rewards, epsilon, uniforms):
    """The released sum after each of `steps x streams` rewards."""
    steps, streams = rewards.shape
    tree = TreeCounter(Fraction(epsilon), streams, steps, rewards.device)
    numbers = torch.arange(streams)
    changes = [
        tree.add(numbers, torch.full((streams,), n + 1.0), rewards[n], uniforms[n])
        for n in range(steps)
    ]
    return torch.stack(changes).cumsum(0)


@pytest.mark.parametrize("horizon", [1, 7, 8, 37, 64])
def test_a_reward_touches_at_most_one_node_of_each_level(releases, horizon):
    # Stream s has one reward, at step s, so a node's raw sums show whom it holds.
    rewards = torch.eye(horizon).double()
    sums = run_tree(rewards, 0.7, torch.zeros(horizon, horizon, 2).double())
    assert torch.equal(sums, rewards.cumsum(0))
    holds = torch.stack([raw for raw, _, _ in releases]) / UNITS
    levels = math.floor(math.log2(horizon)) + 1
    assert len(holds) == horizon
    assert set(holds.unique().tolist()) <= {0, 1}
    assert holds.sum(0).max() == levels
    assert {epsilon for _, epsilon, _ in releases} == {Fraction(0.7) / levels}


def test_each_node_is_noised_once_at_the_right_scale():
    horizon, streams = 12, 20_000
    uniforms = torch.from_numpy(np.random.default_rng(0).random((horizon, streams, 2)))
    noise = run_tree(torch.zeros(horizon, streams).double(), 2.0, uniforms)

    def nodes(n):
        return {n >> k << k for k in range(4) if n >> k & 1}

    counts = range(1, horizon + 1)
    shared = torch.tensor([[len(nodes(a) & nodes(b)) for a in counts] for b in counts])
    variance = 2 * (4 / 2.0) ** 2
    assert (noise.cov() / variance - shared).abs().max() < 0.15


@pytest.mark.parametrize(
    ("policy", "share"), [("fed-ucb", 7), ("laplace-ucb", 1), ("naive-ucb", 100)]
)
def test_every_reward_is_noised_from_the_first(releases, policy, share):
    bandits.simulate(BIASED, nx.path_graph(3), policy=policy, horizon=100, epsilon=2)
    assert [len(raw) for raw, _, _ in releases] == [3] * 100
    assert {epsilon for _, epsilon, _ in releases} == {Fraction(2, share)}


def test_each_reward_enters_one_record_through_changes_of_membership(releases):
    graph, given = nx.path_graph(3), Tally()
    agents = agents_on(graph, 4, horizon=600, epsilon=5, timeout=8, insecure_seed=0)
    rng, pending, records = random.Random(0), Tally(), []

    def pull(site, arm):
        # What the mechanism got since the last pull must be all that was pending.
        if len(releases) > len(records):
            records.append(pending.pop(given["last"]))
        units = rng.randrange(UNITS)
        pending[site, arm] += units
        given["last"] = site, arm
        return units / UNITS

    views = set()
    world = scenario(graph, 600, loss=0.5)
    play(agents, pull, world, between=lambda step: views.add(agents[0].members))
    assert len(views) == 3
    assert len(records) > 30
    assert [raw.item() for raw, _, _ in releases][: len(records)] == records
    assert {epsilon for _, epsilon, _ in releases} == {5}


@pytest.mark.parametrize("policy", PRIVATE)
def test_rewards_act_only_through_the_noised_values(releases, monkeypatch, policy):
    graph = nx.path_graph(3)
    horizon = 200 if policy == "elimination" else 30
    options = {"horizon": horizon, "epsilon": 20, "policy": policy}

    def everything(means):
        agents = agents_on(graph, 4, insecure_seed=0, **options)
        seen = play(agents, stacks(means), scenario(graph, horizon), policy=policy)
        source = bandits.Rewards.from_function(stacks(means), 3, 4)
        pulls = bandits.simulate(source, graph, **options).pulls.tolist()
        return seen, [agent.best for agent in agents], pulls

    other_means = 1 - np.array(BIASED)
    first = everything(BIASED)
    held = iter([noised for _, _, noised in releases])
    assert everything(other_means)[0] != first[0]
    monkeypatch.setattr(laplace, "release", lambda *_: next(held))
    assert everything(other_means) == first


@pytest.mark.parametrize("policy", PRIVATE)
def test_a_real_agent_takes_its_noise_from_the_system(monkeypatch, policy):
    def message():
        torch.manual_seed(0)
        random.seed(0)
        agent = bandits.Agent(
            nx.path_graph(2), 0, 2, horizon=99, epsilon=1, policy=policy
        )
        for _ in range(99):
            agent.observe(0, 0.5)
        assert agent.epsilon == 1
        return agent.message()

    with torch.random.fork_rng(devices=[]):
        assert message() != message()
        monkeypatch.setattr(laplace, "_mechanism", lambda scale: int)
        assert message() == message()
