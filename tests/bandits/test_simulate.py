import csv
import math
import tracemalloc

import networkx as nx
import numpy as np
import pytest
import torch

import fedbotorch as fb
from fedbotorch.bandits import Rewards, instances, simulate, simulation
from tests.bandits.helpers import BIASED, stacks

TRIANGLE, RING = nx.complete_graph(3), nx.cycle_graph(10)
POLICIES = {
    "elimination": 1,
    "gossip-ucb": None,
    "fed-ucb": 1,
    "laplace-ucb": 1,
    "naive-ucb": 1,
    "local-ucb": None,
    "central-ucb": None,
}
ROWS = [("b", "x", 0.25), ("b", "y", 1), ("a", "x", 0.5), ("a", "y", 0), ("a", "y", 1)]


@pytest.mark.parametrize(
    ("rewards", "graph", "trouble", "limit"),
    [
        (instances.triangle(), TRIANGLE, {}, 100),
        (instances.favourites(), RING, {}, 75),
        (instances.favourites(), RING, {"loss": 0.5}, 95),
        (instances.fragile(), TRIANGLE, {"deaths": {2: 300}}, 500),
        (instances.fragile(), TRIANGLE, {"deaths": {2: 20_000}}, 500),
    ],
)
def test_private_elimination_has_little_regret(rewards, graph, trouble, limit):
    result = simulate(rewards, graph, horizon=100_000, epsilon=1, runs=4, **trouble)
    assert result.regret[:, result.survivors].mean() < limit
    assert result.found == 1


def test_gossip_finds_what_no_site_finds_alone():
    gossip, local, central = (
        simulate(BIASED, TRIANGLE, policy=policy, horizon=1000, runs=4)
        for policy in ("gossip-ucb", "local-ucb", "central-ucb")
    )
    assert (gossip.found, local.found, central.found) == (1, 0, 1)
    assert central.regret.mean() < gossip.regret.mean() < local.regret.mean() / 2
    assert (gossip.epsilon, local.epsilon) == (math.inf, 0)
    assert (gossip.messages[0], local.messages[0]) == (2000, 0)


@pytest.mark.parametrize(("policy", "epsilon"), POLICIES.items())
def test_a_batch_of_runs_equals_single_runs_and_adds_up(monkeypatch, policy, epsilon):
    options = {"policy": policy, "epsilon": epsilon, "horizon": 150, "loss": 0.2}
    seen = []
    result = simulate(
        BIASED, TRIANGLE, runs=3, progress=lambda *p: seen.append(p), **options
    )
    assert seen[-1] == (450, 450)
    assert (result.pulls.sum(-1) == 150).all()
    gaps = torch.tensor([0.5, 0.5, 0.5, 0], dtype=torch.float64)
    assert torch.allclose(result.regret, result.pulls.double() @ gaps)
    assert torch.allclose(result.curve[:, -1], result.regret.mean(1))
    monkeypatch.setattr(simulation, "_BATCH", 1)
    apart = simulate(BIASED, TRIANGLE, runs=2, **options)
    assert torch.equal(apart.pulls, result.pulls[:2])


@pytest.mark.parametrize("policy", ["elimination", "gossip-ucb"])
def test_after_a_death_regret_is_against_the_survivors(policy):
    means = [[0.4, 0.6], [0.4, 0.6], [1.0, 0.0]]
    result = simulate(means, TRIANGLE, policy=policy, horizon=400, deaths={2: 0})
    assert result.pulls[0, 2].sum() == 0
    assert torch.allclose(result.regret, 0.2 * result.pulls[..., 0].double())
    assert "2 (died)" in repr(result)


@pytest.mark.parametrize("policy", ["elimination", "gossip-ucb"])
@pytest.mark.parametrize("means", [[[0.5]], [[0.0, 1.0]], [[1.0], [0.0]], [[0, 0]] * 2])
def test_the_smallest_problems_run(policy, means):
    result = simulate(means, nx.path_graph(len(means)), policy=policy, horizon=99)
    assert (result.pulls.sum(-1) == 99).all()
    assert result.found == 1


def test_lambda2():
    assert simulate(BIASED, TRIANGLE, horizon=4).lambda2 == pytest.approx(0.5)
    ring = simulate(instances.favourites(), RING, horizon=10)
    assert ring.lambda2 == pytest.approx(1 - (1 - math.cos(math.pi / 5)) / 10)


def test_memory_does_not_grow_with_the_horizon():
    def peak(horizon):
        tracemalloc.start()
        simulate(BIASED, TRIANGLE, horizon=horizon, epsilon=1, timeout=10**5)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4_000_000) < 1.5 * peak(40_000)


def test_nodes_are_matched_by_name_or_number():
    named = Rewards.from_means(BIASED, sites=["c", "a", "b"])
    options = {"policy": "gossip-ucb", "horizon": 99, "deaths": {"a": 50}}
    by_name = simulate(named, nx.Graph([("b", "c"), ("a", "b")]), **options)
    by_number = simulate(
        named, nx.MultiGraph([(2, 1), (2, 0), (0, 0), (0, 2)]), **options
    )
    assert by_name.sites == ("c", "a", "b")
    assert torch.equal(by_name.pulls, by_number.pulls)
    assert simulate(BIASED, nx.path_graph("zyx"), horizon=9).sites == ("z", "y", "x")


def test_logged_rows_are_drawn_with_their_frequencies():
    rewards = Rewards.from_rows(ROWS + [("a", "y", 1)] * 2)
    assert (rewards.sites, rewards.arms) == (("a", "b"), ("x", "y"))
    assert rewards.means.tolist() == [[0.5, 0.75], [0.25, 1.0]]
    rng, cells = np.random.default_rng(0), np.array([1, 3])
    sums = rewards._sums(cells, 10_000, rng) / 2**16 / 10_000
    uniforms = torch.from_numpy(rng.random(10_000))
    each = rewards._draw(torch.from_numpy(cells).repeat(5000), uniforms, np.ones(2))
    assert sums == pytest.approx([0.75, 1], abs=0.02)
    assert each.view(-1, 2).mean(0).tolist() == pytest.approx([0.75, 1], abs=0.02)
    assert Rewards.from_rows([(10, 0, 1), (9, 0, 1)]).sites == ("9", "10")
    assert Rewards.from_rows([(0, "\u00e9", 1), (1, "e\u0301", 1)]).arms == ("é",)


@pytest.mark.parametrize(
    "text",
    [
        "site,arm,reward\nb,x,0.25\nb,y,1\na,x,0.5\na,y,0\na,y,1\n",
        "\ufeffMay\r\n\r\nArm; SITE ;Reward\r\nx;b;0,25\r\ny;b;1\r\n;;\r\nx;a;0,5\r\n"
        "y;a;0\r\ny;a;1",
    ],
)
def test_a_csv_gives_its_rows(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    rewards = Rewards.from_csv(tmp_path / "log.csv")
    assert rewards.means.tolist() == [[0.5, 0.5], [0.25, 1.0]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,x,1\na,y,1.5", r"line 3: reward must be in \[0, 1\], got 1.5"),
        ("a,x,nan", "line 2: reward must be a finite"),
        ("a,x,", "line 2: reward must be a number"),
        (",x,1", "line 2: site is empty"),
        ("a,x,1\nb,y,1", "log.csv: site 'a' has no reward for arm 'y'"),
        ("a,x,1\nb,X,1", "no reward for arm 'X'.*did you mean 'x'"),
        ("", "at least one row"),
    ],
)
def test_a_wrong_csv_is_refused_with_its_line(tmp_path, rows, cause):
    (tmp_path / "log.csv").write_text(f"site,arm,reward\n{rows}")
    with pytest.raises(fb.FedBoTorchError, match=cause):
        Rewards.from_csv(tmp_path / "log.csv")


def test_a_function_without_means_has_choices_but_no_regret():
    result = simulate(
        Rewards.from_function(stacks(BIASED), 3, 4), TRIANGLE, horizon=999
    )
    assert result.choices.tolist() == [[3, 3, 3]]
    assert result.regret.isnan().all()
    assert "unknown" in repr(result)


def test_exports_keep_names_as_text(tmp_path):
    rewards = Rewards.from_means([[0, 1]], sites=["=1+1"], arms=["a", "@b"])
    result = simulate(rewards, nx.empty_graph(1), horizon=999, runs=2)
    result.to_csv(tmp_path / "result.csv")
    rows = list(csv.DictReader((tmp_path / "result.csv").read_text().splitlines()))
    assert [(row["site"], row["choice"]) for row in rows] == [("'=1+1", "'@b")] * 2
    assert float(rows[1]["regret"]) == int(rows[1]["pulls a"]) == result.regret[1, 0]
    with pytest.raises(fb.FedBoTorchError, match="cannot write"):
        result.to_csv(tmp_path)
    pytest.importorskip("pandas")
    assert result.to_pandas()["pulls @b"].tolist() == result.pulls[:, 0, 1].tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": [[0.5, 1.2]] * 3}, r"means\[0\]\[1\] must be in \[0, 1\]"),
        ({"rewards": [[0.5], [math.nan], [0]]}, r"means\[1\]\[0\]"),
        ({"rewards": [[0.5], [0, 1], [0]]}, "table of numbers"),
        ({"rewards": [0.5, 0.5, 0.5]}, "sites x arms"),
        ({"rewards": [[], [], []]}, "arms must be at least 1"),
        ({"rewards": max}, "Rewards.from_function"),
        ({"rewards": Rewards.from_function(lambda *_: -1, 3, 2)}, "site 0 and arm 0"),
        (
            {"rewards": Rewards.from_rows(ROWS), "graph": nx.path_graph("ac")},
            "'b', 'c'",
        ),
        ({"graph": nx.Graph([(0, 1), (2, 2)])}, r"connected.*\['2'\]"),
        ({"graph": nx.path_graph(4)}, "4 nodes, but rewards has 3"),
        ({"graph": nx.DiGraph(TRIANGLE)}, "undirected"),
        ({"graph": nx.Graph()}, "at least 1"),
        ({"policy": "gossip_ucb"}, "did you mean 'gossip-ucb'"),
        ({"policy": "gossip-ucb", "epsilon": 1}, "adds no noise"),
        ({"policy": "fed-ucb"}, "needs an epsilon"),
        ({"epsilon": 0}, "epsilon"),
        ({"epsilon": math.nan}, "epsilon"),
        ({"epsilon": 1e-9}, "epsilon"),
        ({"horizon": 3}, "horizon must be at least 4"),
        ({"runs": 0}, "runs"),
        (
            {"rewards": torch.zeros(300, 900), "graph": nx.path_graph(300)},
            "sites · arms must be at most 250,000",
        ),
        ({"seed": 0.5}, "seed"),
        ({"loss": 1.5}, "loss"),
        ({"timeout": 0}, "timeout"),
        ({"width": 0.5}, "width"),
        ({"lead": 0}, "lead must be at least 1"),
        ({"policy": "gossip-ucb", "lead": 9}, "takes no lead"),
        ({"deaths": {5: 1}}, "each site in deaths"),
        ({"deaths": {0: 1, 1: 1, 2: 1}}, "one site alive"),
    ],
)
def test_wrong_arguments_are_refused_by_name(change, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        simulate(**{"rewards": BIASED, "graph": TRIANGLE, "horizon": 999} | change)
    assert isinstance(refusal.value, fb.FedBoTorchError)
