import io
import json
import sys

import networkx as nx
import numpy as np
import pytest

import fedbotorch as fb
from fedbotorch import bandits
from fedbotorch.bandits import instances
from fedbotorch.bench import bandits as datasets
from tests.bandits.helpers import BIASED
from tests.cli.test_bench import command  # noqa: F401

QUICK = "--horizon 60 --runs 2"


@pytest.fixture
def run(command):  # noqa: F811
    return command


def test_a_csv_gets_a_table_and_a_picture(run, tmp_path):
    rows = ["site,arm,reward", "1,old,0.1", "1,new,0.9", "2,old,0.3", "2,new,0.8"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    code, out, _ = run("bandit log.csv --horizon 300 --runs 2 --plot regret.svg")
    assert code == 0
    assert "The best arm is new. Pulling at random has a regret of 98." in out
    assert next(line for line in out.splitlines() if "ε = 1" in line).count("new") == 1
    assert "<svg" in (tmp_path / "regret.svg").read_text()


def test_json_has_what_the_library_gives(run):
    options = "--policy elimination --epsilon 2,inf --loss 0.2 --death 2:50 --seed 4"
    code, out, _ = run(f"bandit fragile --graph path --horizon 2000 {options} --json")
    private, plain = json.loads(out)["results"]
    trouble = {"loss": 0.2, "deaths": {2: 50}, "seed": 4, "horizon": 2000}
    result = bandits.simulate(
        instances.fragile(), nx.path_graph(3), epsilon=2, runs=10, **trouble
    )
    assert (code, private["epsilon"], plain["epsilon"]) == (0, 2, None)
    assert private["regret"] == pytest.approx(result.regret[:, :2].mean().item())


def test_a_lead_goes_to_elimination_alone(run):
    options = "--policy elimination,local-ucb --horizon 2000 --runs 2 --json"
    led, plain = (
        json.loads(run(f"bandit ring {options} {lead}")[1])["results"]
        for lead in ("--lead 2", "")
    )
    result = bandits.simulate(
        *instances.instance("ring"), epsilon=1, horizon=2000, runs=2, lead=2
    )
    assert led[0]["regret"] == pytest.approx(result.regret.mean().item())
    assert led[0]["regret"] > plain[0]["regret"]
    assert led[1] == plain[1]


@pytest.mark.parametrize(
    ("line", "rows"),
    [
        ("bandit-time", 6),
        ("bandit-graphs --graphs sparse,star --plot a.svg", 4),
        ("bandit-epsilon --epsilon 1,2,inf --plot a.svg", 6),
        ("bandit-noise", 6),
    ],
)
def test_the_papers_experiments_run(run, line, rows):
    code, out, _ = run(f"bench {line} {QUICK} --json")
    assert code == 0
    assert len({each["label"] for each in json.loads(out)["results"]}) == rows


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bandit rong", "did you mean 'ring'"),
        ("bandit absent.csv", "cannot read absent.csv"),
        ("bandit --policy ucb", "each of --policy"),
        ("bandit --policy gossip-ucb,fed-ucb --epsilon 0", "epsilon must be above 0"),
        ("bandit --epsilon one", "--epsilon must be numbers"),
        ("bandit --graph wheel", "--graph must be one of"),
        ("bandit --death 2", "SITE:STEP"),
        ("bandit --lead 0", "lead must be"),
        ("bandit --policy local-ucb --lead 30", "a list with elimination"),
        ("bandit --plot a.doc", "the ending of --plot"),
        ("bench bandit-stroke --data absent.npz", "cannot read"),
    ],
)
def test_wrong_arguments_get_a_message(run, line, cause):
    code, out, err = run(line)
    assert (code, out) == (2, "")
    assert cause in err


@pytest.mark.parametrize(
    ("name", "file", "shape", "low", "high"),
    [
        ("diabetes", "diabetes130.npz", (10, 6), 0.5, 0.65),
        ("stroke", "ist.npz", (13, 6), 0.4, 0.5),
        ("models", "har.npz", (9, 6), 0.3, 0.97),
    ],
)
def test_the_real_data_load(data_file, name, file, shape, low, high):
    means = getattr(datasets, name)(data_file(file)).means
    assert means.shape == shape
    assert low < means.mean(0).min() < means.mean(0).max() < high


def test_the_stroke_trial_leaves_out_small_countries_and_missing_outcomes(
    run, tmp_path
):
    number = np.arange(810)
    outcome = np.where(number % 5, number % 2, -1)
    arrays = {"country": number // 400, "arm": number % 2, "independent_6m": outcome}
    np.savez(tmp_path / "ist", **arrays)
    out = run(f"bench bandit-stroke --data ist.npz {QUICK} --json")[1]
    assert json.loads(out)["means"] == [[0, 1], [0, 1]]


def test_a_node_reads_rewards_and_resumes(run, tmp_path, monkeypatch):
    from tests.integrations.zmq.test_nodes import write_ring

    network = write_ring(tmp_path, ["oslo", "lyon"], horizon=3)
    assert run("gossip keys oslo.key")[1].strip() in network.read_text()
    line = "gossip run ring.toml --key oslo.key --storage oslo.db --linger 0.01"
    monkeypatch.setattr(sys, "stdin", io.StringIO("1\n0,5\n7\n"))
    code, out, err = run(line)
    assert (code, out) == (2, "pull 1: a\npull 2: b\npull 3: a\n")
    assert "reward must be in [0, 1], got 7" in err
    monkeypatch.setattr(sys, "stdin", io.StringIO("0\n"))
    code, out, _ = run(line)
    assert code == 0
    assert out.startswith("pull 3: a\noslo: 3 of 3 pulls, ε = 1 for each reward")


def test_gossip_names_its_extra(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "fedbotorch.integrations.zmq", raising=False)
    monkeypatch.setitem(sys.modules, "zmq", None)
    assert '[gossip]"' in run("gossip keys a.key")[2]


def test_the_pictures_show_the_results():
    figure = pytest.importorskip("matplotlib.figure")
    from fedbotorch.plots.bandits import gossip_graph, regret

    left, right = figure.Figure().subplots(1, 2)
    graph = nx.complete_graph(["oslo", "lyon", "graz"])
    result = bandits.simulate(BIASED, graph, horizon=99, epsilon=1, runs=2)
    assert regret(result, ax=left) is left
    assert left.lines[0].get_label() == "elimination, ε = 1"
    assert left.lines[0].get_ydata()[-1] == pytest.approx(result.regret.mean().item())
    assert len(left.collections) == 1
    assert gossip_graph(graph, ax=right).get_title() == "3 sites, 3 edges, λ₂ = 0.5000"
    assert [text.get_text() for text in right.texts] == list(graph)
    with pytest.raises(fb.FedBoTorchError, match="each result"):
        regret([result.regret], ax=left)
