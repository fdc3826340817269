import json
import math
import random
import shutil
import sqlite3
from contextlib import closing

import networkx as nx
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import fedbotorch as fb
from fedbotorch import bandits
from fedbotorch.bandits import peers
from fedbotorch.bandits.storage import AgentStore
from tests.bandits.helpers import BIASED, agents_on, play, scenario, stacks, swap
from tests.helpers import SAMPLES

PAIR = nx.path_graph(["oslo", "lyon"])
KINDS = ["elimination", "fed-ucb"]


def agent(site="oslo", pulls=0, arms=("a", "b"), graph=PAIR, **changes):
    made = bandits.Agent(graph, site, arms, **{"horizon": 500, "epsilon": 2} | changes)
    for _ in range(pulls):
        arm = made.choose()
        made.observe(arm, 0.9 if arm == "b" else 0.1)
    return made


@pytest.mark.parametrize(
    ("policy", "epsilon", "graph", "trouble"),
    [
        ("elimination", None, nx.path_graph(3), {}),
        ("elimination", 2, nx.star_graph(10), {"loss": 0.2}),
        ("elimination", 1, nx.path_graph(3), {"lead": 2}),
        ("elimination", 2, nx.cycle_graph(3), {"deaths": {2: 40}, "timeout": 60}),
        ("elimination", 2, nx.path_graph(5), {"deaths": {2: 400, 0: 0}, "timeout": 70}),
        ("elimination", 5, nx.path_graph(4), {"loss": 0.6, "timeout": 25}),
        ("elimination", 5, nx.star_graph(3), {"deaths": {0: 450}, "timeout": 14}),
        ("gossip-ucb", None, nx.path_graph(3), {"loss": 0.3, "deaths": {0: 100}}),
        ("fed-ucb", 300, nx.path_graph(3), {}),
        ("laplace-ucb", 3, nx.path_graph(3), {}),
        ("naive-ucb", 900, nx.path_graph(3), {}),
    ],
)
def test_agents_that_pass_messages_equal_the_simulator(policy, epsilon, graph, trouble):
    means = (BIASED * 4)[: len(graph)]
    horizon = 700 if policy == "elimination" else 150
    options = {"policy": policy, "epsilon": epsilon, "horizon": horizon}
    trouble = dict(trouble)
    options["lead"] = trouble.pop("lead", None)
    source = bandits.Rewards.from_function(stacks(means), len(graph), 4)
    result = bandits.simulate(source, graph, seed=3, **options, **trouble)
    agents = agents_on(
        graph, 4, insecure_seed=3, timeout=trouble.get("timeout"), **options
    )
    world = scenario(graph, horizon, seed=3, **trouble)
    seen = play(agents, stacks(means), world, policy=policy)
    assert [[*each.pulls.values()] for each in agents] == result.pulls[0].tolist()
    assert [each.best or 0 for each in agents] == result.choices[0].tolist()
    assert sum(isinstance(each, str) for each in seen) == result.messages[0]
    assert agents[0].epsilon == math.inf


@pytest.mark.parametrize("policy", ["elimination", "gossip-ucb"])
def test_lost_late_and_doubled_messages_do_no_lasting_harm(policy):
    rng, pull, post = random.Random(0), stacks(BIASED), []
    options = {"horizon": 600, "epsilon": None, "policy": policy}
    lead = 10 if policy == "elimination" else None
    agents = agents_on(nx.cycle_graph(3), 4, lead=lead, **options)
    for _ in range(600):
        for site, each in enumerate(agents):
            each.observe(arm := each.choose(), pull(site, arm))
        sender, reader = rng.sample(agents, 2)
        post = [*post[-9:], (reader, sender.message(rng.choice([None, reader.site])))]
        reader, message = rng.choice(post)
        reader.receive(message)
    for site in range(3):
        swap(agents[site - 1], agents[site])
    assert [each.best for each in agents] == [3, 3, 3]
    if policy == "elimination":
        assert {each.active for each in agents} == {(3,)}
    else:
        states = [each._peer._ucb for each in agents]
        assert torch.allclose(
            *map(sum, zip(*((s.estimates, s.means) for s in states), strict=True))
        )


def test_records_travel_in_bounded_batches(monkeypatch):
    monkeypatch.setattr(peers, "BATCH", 5)
    graph = nx.path_graph(["oslo", "lyon", "graz"])
    agents = [agent(site, 200, graph=graph) for site in graph]
    for _ in range(12):
        for message in swap(*agents[:2]) + swap(*agents[1:]):
            pieces = json.loads(message)["body"]["records"]
            assert sum(len(piece["sums"]) for piece in pieces) <= 5
    assert not pieces
    assert agents[0]._peer._logs == agents[2]._peer._logs


def test_the_order_of_the_graph_does_not_matter():
    other = agent("lyon", 99, graph=nx.path_graph(["lyon", "oslo"]))
    oslo = agent(pulls=99)
    oslo.receive(other.message())
    assert oslo.best == "b"


@pytest.mark.parametrize("policy", KINDS)
def test_a_resumed_agent_equals_an_uninterrupted_one(tmp_path, policy):
    graph = nx.path_graph(3)
    options = {"policy": policy, "horizon": 36, "epsilon": 500, "insecure_seed": 1}
    options |= {"timeout": 6}

    def transcript(storage):
        agents = agents_on(graph, 4, **options)

        def restart(step):
            if storage and step % 7 == 0:
                agents[0] = bandits.Agent(graph, 0, 4, storage=storage, **options)

        restart(0)
        seen = play(
            agents, stacks(BIASED), scenario(graph, 36), policy=policy, between=restart
        )
        return [each for each in seen if isinstance(each, dict)], agents[
            0
        ]._peer.state()

    assert transcript(tmp_path / "0.db") == transcript(None)


@pytest.mark.parametrize("policy", KINDS)
def test_a_restart_sends_the_same_noise_again(tmp_path, policy):
    options = {"policy": policy, "storage": tmp_path / "oslo.db"}
    first = agent(pulls=40, **options)
    sent = json.loads(first.message())["body"]
    again = json.loads(agent(**options).message())["body"]
    key = "records" if policy == "elimination" else "estimates"
    assert sent[key]
    assert again[key] == sent[key]
    # The first agent may live on, but it can no longer release anything.
    with pytest.raises(fb.FedBoTorchError, match="another agent has opened"):
        first.message()


def test_noise_that_could_not_be_stored_never_leaves(tmp_path, monkeypatch):
    oslo = agent(pulls=5, storage=tmp_path / "oslo.db")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(AgentStore, "save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            oslo.observe("a", 1.0)
    for call in (oslo.message, oslo.choose, lambda: oslo.best):
        with pytest.raises(fb.FedBoTorchError, match="make a new Agent"):
            call()
    assert agent(storage=tmp_path / "oslo.db").steps == 5


def test_an_agent_that_lost_its_storage_is_told_so():
    oslo, lyon = agent(pulls=99), agent("lyon")
    swap(oslo, lyon)
    with pytest.raises(fb.FedBoTorchError, match="lost or rolled back"):
        agent().receive(lyon.message())
    with pytest.raises(fb.FedBoTorchError, match="from 'oslo' contradict"):
        lyon.receive(agent(pulls=99).message())


@pytest.mark.parametrize(
    "change",
    [
        {"epsilon": 3},
        {"name": "may"},
        {"horizon": 499},
        {"lead": 30},
        {"policy": "fed-ucb"},
        {"arms": ("b", "a")},
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, change):
    oslo, named = agent(storage=tmp_path / "oslo.db"), f": {next(iter(change))}"
    with pytest.raises(fb.FedBoTorchError, match=named):
        oslo.receive(agent("lyon", **change).message())
    with pytest.raises(fb.FedBoTorchError, match=named):
        agent(storage=tmp_path / "oslo.db", **change)
    oslo.observe("a", 1)


def test_storage_that_is_not_this_agents_is_refused(tmp_path):
    path = tmp_path / "oslo.db"
    agent(pulls=1, storage=path, insecure_seed=1)
    with pytest.raises(fb.FedBoTorchError, match="insecure_seed=1, not None"):
        agent(storage=path)
    with pytest.raises(fb.FedBoTorchError, match="site='oslo', not 'lyon'"):
        agent("lyon", storage=path, insecure_seed=1)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("""UPDATE facts SET value = '{"pulls": 1}' WHERE name = 'state'""")
    with pytest.raises(fb.FedBoTorchError, match="is damaged"):
        agent(storage=path, insecure_seed=1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda a: a.observe("a", 1.01), r"reward must be in \[0, 1\]"),
        (lambda a: a.observe("a", math.nan), "reward must be a finite"),
        (lambda a: a.observe("a", None), "reward must be a finite"),
        (lambda a: a.observe("c", 1), "arm must be one of"),
        (lambda a: a.message("graz"), "to must be one of 'lyon'"),
        (lambda a: a.receive(a.message()), "its sender must be one of 'lyon'"),
        (lambda a: a.receive(a.message().replace('ion":2', 'ion":3')), "version is 3"),
        (lambda a: a.receive(b" " * 17_000_000), "limit of 16 MB"),
        (lambda a: a.receive(agent("lyon").message(), sender="graz"), "one of 'graz'"),
        (lambda a: a.receive(None), "str or bytes"),
        (lambda a: agent("graz"), "site must be one of"),
        (lambda a: agent(policy="local-ucb"), "policy must be one of"),
        (lambda a: agent(pulls=3, horizon=2), "has made all its 2 pulls"),
        (lambda a: agent(pulls=2, horizon=2).observe("a", 1), "has made all"),
    ],
)
def test_refusals_name_the_cause_and_lose_nothing(call, cause):
    oslo = agent(pulls=2)
    with pytest.raises(fb.FedBoTorchError, match=cause):
        call(oslo)
    oslo.observe("a", torch.tensor(True))
    assert oslo.pulls == {"a": 2, "b": 1}


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


@pytest.mark.parametrize("policy", KINDS)
def test_any_value_in_any_place_is_taken_or_refused_whole(policy):
    good = agent("lyon", 30, policy=policy, insecure_seed=0).message()
    oslo, document = agent(pulls=30, policy=policy), json.loads(good)
    for parent, key in slots(document):
        kept = parent[key]
        for odd in (None, True, -1, 7, 2**53, 10**400, 1e308, math.nan, "a", [], {}):
            parent[key], before = odd, json.dumps(oslo._peer.state())
            try:
                oslo.receive(json.dumps(document))
            except ValueError as error:
                assert isinstance(error, fb.FedBoTorchError)  # noqa: PT017
                assert json.dumps(oslo._peer.state()) == before
                continue
            except fb.FedBoTorchError as error:
                assert "rolled back" in str(error)  # noqa: PT017
            else:
                assert oslo.choose() in oslo.arms
                oslo.message()
            oslo = agent(pulls=0, policy=policy)
        parent[key] = kept


GOOD = (SAMPLES / "gossip-elimination-v2.json").read_bytes()
EARLIER = (SAMPLES / "gossip-elimination-v1.json").read_text()


@given(
    st.binary(max_size=9) | st.text("0123456789", max_size=2).map(str.encode),
    st.integers(0, len(GOOD)),
)
@example(b"", 0)
@example(b"\xff", 0)
def test_any_bytes_are_taken_whole_or_change_nothing(junk, at):
    oslo, message = agent(), GOOD[:at] + junk + GOOD[at + len(junk) :]
    before = json.dumps(oslo._peer.state())
    try:
        oslo.receive(message)
    except fb.FedBoTorchError:
        assert message != GOOD
        assert json.dumps(oslo._peer.state()) == before
        return
    body, state = json.loads(message)["body"], oslo._peer.state()
    assert state["beats"] == body["beats"]
    (piece,) = body["records"]
    records = list(zip(piece["arms"], piece["sums"], strict=True))
    assert state["logs"][piece["origin"]] == ([] if piece["start"] else records)


@pytest.mark.parametrize("policy", KINDS)
def test_the_first_releases_files_still_open(tmp_path, policy):
    path = shutil.copy(SAMPLES / f"agent-{policy}-v1.db", tmp_path)
    oslo = agent(policy=policy, storage=path)
    assert oslo.steps == 400
    before = json.dumps(oslo._peer.state())
    oslo.receive((SAMPLES / f"gossip-{policy}-v1.json").read_text())
    assert json.dumps(oslo._peer.state()) != before
    assert policy == "fed-ucb" or oslo.best == "b"


def test_a_site_that_has_not_pulled_takes_up_an_earlier_campaigns_rules(tmp_path):
    oslo = agent(storage=tmp_path / "oslo.db")
    with pytest.raises(fb.FedBoTorchError, match="beats must have 2"):
        oslo.receive(EARLIER.replace("[2,1]", "[2]"))
    with pytest.raises(fb.FedBoTorchError, match="in: name"):
        agent(name="may").receive(EARLIER)
    with pytest.raises(fb.FedBoTorchError, match="in: lead"):
        agent(lead=30).receive(EARLIER)
    assert json.loads(oslo.message())["version"] == 2
    oslo.receive(EARLIER)
    sent = json.loads(agent(pulls=200, storage=tmp_path / "oslo.db").message())
    assert (sent["version"], sent["body"]["held"][0]) == (1, 14)
    assert sent["fingerprint"] == json.loads(EARLIER)["fingerprint"]
    assert agent(storage=tmp_path / "oslo.db").best == "b"


def test_agents_that_have_pulled_under_other_rules_refuse_each_other(tmp_path):
    with pytest.raises(fb.FedBoTorchError, match=r"version 1, and this.*start again"):
        agent(pulls=1).receive(EARLIER)
    path = shutil.copy(SAMPLES / "agent-elimination-v1.db", tmp_path)
    with pytest.raises(fb.FedBoTorchError, match="version 2, and this"):
        agent(storage=path).receive(GOOD)


def test_until_all_are_heard_an_agent_pulls_the_best_arm_so_far():
    graph = nx.path_graph(["oslo", "lyon", "graz"])
    oslo, lyon = (agent(site, graph=graph, epsilon=None) for site in ("oslo", "lyon"))
    for _ in range(40):
        oslo.observe(arm := oslo.choose(), 0.6 if arm == "b" else 0.4)
        lyon.observe(arm := lyon.choose(), 0.0 if arm == "b" else 1.0)
    assert oslo.choose() == "b"
    assert oslo.pulls["a"] == oslo._peer.rungs[1]
    oslo.receive(lyon.message())
    assert (oslo.choose(), oslo.best) == ("a", None)
