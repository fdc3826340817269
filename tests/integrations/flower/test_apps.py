"""The apps' logic. test_processes.py runs them on a real SuperLink."""

import signal
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.supercore.task_identity import TaskIdentity

import fedbotorch as fb
from fedbotorch.integrations.flower import nodes, records
from fedbotorch.privacy.guarantee import upper_bound
from fedbotorch.sharing.registry import METHODS
from tests.integrations.flower.grid import HOUR, Network
from tests.integrations.flower.helpers import (
    SITES,
    agree,
    assert_as_simulated,
    federation_of,
)
from tests.integrations.flower.training import IN_EXCEPTION, objective
from tests.training import STEPS, epochs


@pytest.fixture
def training(monkeypatch):
    module = SimpleNamespace(**{site: partial(objective, site) for site in SITES})
    monkeypatch.setitem(sys.modules, "training", module)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return module


@pytest.fixture
def connect(tmp_path, monkeypatch, training):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)

    def connect(**terms):
        # Initial trials need no model, which keeps these tests quick.
        quick = {"trials": 3, "schedule": (1, 2)}
        network = Network(tmp_path, federation_of(**(terms or quick)))
        monkeypatch.setattr(nodes, "time", network.time)
        return network

    return connect


def failing(code):
    return lambda message: Message(Error(code, "from Flower"), reply_to=message)


def senders(network):
    return [
        set(network.server.submitted(round_))
        for round_ in range(len(network.federation.schedule))
    ]


@pytest.mark.parametrize("method", ["shared-prior", "fts-de", "random"])
def test_a_run_gives_what_the_simulator_gives(connect, tmp_path, method):
    network = connect(method=method, trials=4, initial=2, schedule=(2, 3))
    network.run(**({"keys": "none"} if method == "fts-de" else {}))
    assert_as_simulated(network.federation, tmp_path)


def test_a_run_with_early_stopping_gives_what_the_simulator_gives(
    connect, training, tmp_path
):
    vars(training).update({site: partial(epochs, site) for site in SITES})
    network = connect(trials=3, steps=STEPS, schedule=(0.5, 1.5))
    network.run()
    assert_as_simulated(network.federation, tmp_path, epochs)


def test_without_a_seed_the_noise_is_secret(connect):
    network = connect()
    network.run(insecure_seed="")
    assert not network.server.insecure
    assert senders(network) == [set(SITES)] * 2


def test_a_node_off_the_roster_is_never_asked(connect, caplog):
    network = connect()
    network.add_node("stranger", "oslo")
    network.nodes["oslo"].online = False
    network.run()
    assert not network.nodes["stranger"].requests
    assert senders(network) == [{"lyon", "graz"}] * 2
    assert caplog.text.count("not on the roster") == 1


def test_a_key_speaks_for_its_own_site_alone(connect):
    network = connect()
    oslo, lyon, _ = network.nodes.values()
    lyon.online, oslo.config["site"] = False, "lyon"
    forged = records.pack_update(
        fb.Tuner(network.federation, "lyon").update(1, early=True)
    )
    oslo.script[1] = lambda message: Message(forged, reply_to=message)
    network.run()
    assert oslo.replies[0].error == records.OTHER_SITE
    assert senders(network) == [{"graz"}] * 2


@pytest.mark.parametrize(
    "change",
    [{"round": 1}, {"fingerprint": "other"}, {"vector": torch.ones(2)}, None],
    ids=str,
)
def test_a_wrong_update_is_left_out_and_the_round_completes(connect, change):
    network = connect(trials=1, schedule=(1,))
    update = fb.Tuner(network.federation, "oslo").update(0, early=True)
    content = records.pack_update(replace(update, **change)) if change else RecordDict()
    network.nodes["oslo"].script[0] = lambda message: Message(content, reply_to=message)
    network.run()
    assert senders(network) == [{"lyon", "graz"}]
    assert network.now < 6 * HOUR


def test_the_deadline_grows_with_the_trials_of_a_round(connect):
    network = connect(trials=5, schedule=(2, 3))
    network.nodes["graz"].script = dict.fromkeys(range(3), lambda _: None)
    network.run(hours_per_trial=7)
    assert network.now == 5 * 7 * HOUR
    lifetimes = [m.metadata.ttl // HOUR for m in network.nodes["graz"].requests]
    assert lifetimes == [14, 7, 14]
    assert senders(network) == [{"oslo", "lyon"}] * 2


def test_a_node_that_restarts_within_a_round_is_asked_again(connect):
    network = connect()
    graz = network.nodes["graz"]
    graz.script[0] = lambda _: None
    network.events[3] = lambda: setattr(graz, "connection", 1)
    network.run()
    assert senders(network) == [set(SITES)] * 2


def test_a_site_that_missed_every_round_catches_up_in_a_later_run(connect):
    network = connect()
    network.nodes["graz"].online = False
    network.run()
    released = network.server.broadcasts
    network.nodes["graz"].online = True
    network.run()
    assert network.tuner("graz").broadcasts == network.server.broadcasts == released
    assert [len(network.tuner(site).trials) for site in SITES] == [3, 3, 3]


@pytest.mark.parametrize(("crashes", "takes_part"), [(2, True), (3, False)])
def test_a_crashed_process_gets_three_attempts(connect, crashes, takes_part):
    network = connect()
    crash = failing(ErrorCode.CLIENT_APP_CRASHED)
    network.nodes["graz"].script = dict.fromkeys(range(crashes), crash)
    network.run()
    assert ["graz" in each for each in senders(network)] == [takes_part, True]


def test_a_new_run_keeps_the_updates_and_rounds_of_a_killed_one(connect, tmp_path):
    network = connect()
    ledger = fb.Ledger(tmp_path / "ledger.db", delta=1e-5)
    network.nodes["graz"].script[1] = lambda _: None
    network.events[3] = sys.exit
    with pytest.raises(SystemExit):
        network.run(ledger=str(ledger.path))
    network.run()
    assert [len(node.requests) for node in network.nodes.values()] == [3, 3, 4]
    assert [entry.round for entry in ledger.entries()] == [0, 1]
    assert_as_simulated(network.federation, tmp_path)


def test_past_the_ledgers_cap_the_sites_finish_alone(connect, tmp_path):
    network = connect()
    cap = 1.01 * fb.privacy.epsilon(1.0, 1.0, 1, 1e-5)
    ledger = fb.Ledger(tmp_path / "ledger.db", epsilon=cap, delta=1e-5)
    network.run(ledger=str(ledger.path), insecure_seed="")
    assert len(network.server.broadcasts) == 1
    assert [len(network.tuner(site).trials) for site in SITES] == [3, 3, 3]


def test_a_site_refuses_other_terms_whatever_the_run_config_says(connect, tmp_path):
    network = connect()
    stricter = fb.Privacy(noise_multiplier=2.0, delta=1e-5)
    agree(federation_of(3, (1, 2), stricter), tmp_path / "graz")
    network.run()
    graz = network.nodes["graz"]
    assert [reply.error for reply in graz.replies] == [records.OTHER_FEDERATION] * 3
    assert senders(network) == [{"oslo", "lyon"}] * 2
    # The run config has keys of the same names.
    del graz.config["federation"]
    assert graz.app(graz.requests[0], network.config).error == records.FAILED
    assert not (tmp_path / "graz" / "site.db").exists()


def test_a_server_that_lost_its_storage_gets_no_second_round(connect):
    network = connect()
    network.run()
    (network.operator / "server.db").unlink()
    with pytest.raises(fb.FedBoTorchError, match="no site sent an update for round 0"):
        network.run()
    assert network.nodes["oslo"].replies[-1].error == records.RELEASED
    assert network.server.epsilon == 0


def test_a_replys_form_does_not_depend_on_the_trials(connect, training):
    training.oslo, training.lyon = lambda params: None, lambda params: 1.0
    training.graz = lambda params: params["x"]
    network = connect(trials=4, initial=3, schedule=(3,))
    network.run()
    forms = [
        [
            {
                (name, key): len(text)
                for name, record in reply.content.items()
                for key, text in record.items()
            }
            for reply in node.replies
        ]
        for node in network.nodes.values()
    ]
    assert forms[0] == forms[1] == forms[2]
    assert [list(form) for form in forms[0]] == [[("fedbotorch", "update")], []]


@pytest.mark.parametrize("working", [0, 3])
def test_a_broken_objective_freezes_no_update(connect, training, caplog, working):
    def breaks(params):
        if len(network.tuner("oslo").trials) >= working:
            raise RuntimeError(IN_EXCEPTION)
        return params["x"]

    training.oslo = breaks
    training.lyon = training.graz = lambda params: params["x"]
    network = connect(trials=12, initial=12, schedule=(3, 5))
    network.run()
    sent = [each.update.round for each in network.tuner("oslo").sent()]
    assert sent == [0] * bool(working)
    assert len(fb.Ledger.default("oslo").entries()) == len(sent)
    assert network.nodes["oslo"].replies[1].error == records.FAILED
    assert IN_EXCEPTION in caplog.text


def test_a_site_with_a_pending_trial_answers_only_once_that_is_told(connect, training):
    vars(training).update(dict.fromkeys(SITES, lambda params: params["x"]))
    network = connect(trials=2, schedule=(2,))
    trial = (tuner := network.tuner("oslo")).ask_detached()
    with pytest.raises(fb.FedBoTorchError, match="only 2 of the 3 sites"):
        network.run(min_updates=3)
    assert (tuner.sent(), tuner.ledger().spent) == ([], 0)
    tuner.tell(trial, 0.5)
    network.run()
    assert senders(network) == [set(SITES)]


def test_a_round_with_no_update_is_released_only_when_asked_for(connect):
    network = connect()
    for node in network.nodes.values():
        node.online = False
    with pytest.raises(fb.FedBoTorchError, match="no site sent an update"):
        network.run()
    assert network.server.epsilon == 0
    network.run(min_updates=0)
    assert len(network.server.broadcasts) == 2


def test_every_party_states_the_total_of_its_campaigns(
    connect, training, tmp_path, caplog
):
    vars(training).update(dict.fromkeys(SITES, lambda params: params["x"]))
    network = connect(trials=1, schedule=(1,))
    network.run(insecure_seed="")
    for path in tmp_path.glob("*/s*.db"):
        path.unlink()
    caplog.clear()
    network.run()
    total = upper_bound(fb.privacy.epsilon(1, 1, 2, 1e-5, accountant="exact"))
    for party in (None, *SITES):
        path = fb.Ledger.default(party).path
        assert f"{path} together have cost ε = {total}," in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"train": "train.py"}, 'train must be "module:function"'),
        ({"train": "training:absent"}, "no attribute 'absent'"),
        ({"federation": "absent.toml"}, "cannot read absent.toml"),
        ({"site": ""}, "site must be a non-empty string"),
    ],
)
def test_a_sites_fault_is_named_in_its_own_log_alone(connect, caplog, change, cause):
    network = connect(trials=1, schedule=(1,))
    network.nodes["oslo"].config |= change
    network.run()
    assert all(reply.error == records.FAILED for reply in network.nodes["oslo"].replies)
    assert cause in caplog.text


def test_a_round_with_too_few_updates_costs_nothing(connect):
    network = connect()
    network.nodes["graz"].online = False
    with pytest.raises(fb.FedBoTorchError, match="only 2 of the 3 sites needed"):
        network.run(min_updates=3)
    assert network.server.epsilon == 0


def test_a_plugin_brings_its_method_to_each_party(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(METHODS, "plugged", None)  # So that it is removed afterwards.
    network = connect(trials=3, schedule=(1,), method="shared-prior")
    for path in tmp_path.glob("*/federation.json"):
        path.write_text(path.read_text().replace("shared-prior", "plugged"))
    (tmp_path / "plug.py").write_text(
        "import fedbotorch as fb\nfb.register_method('plugged', fb.SharedPrior())"
    )

    def forget():
        del METHODS["plugged"]
        sys.modules.pop("plug", None)

    for node in network.nodes.values():
        node.config["plugin"] = "plug"
        node.script[0] = lambda message, node=node: forget() or node.app(message)
    forget()
    network.run(plugin="plug")
    assert senders(network) == [set(SITES)]


def test_training_runs_without_flowers_signal_handlers(connect, training):
    seen = set()
    training.oslo = lambda params: seen.add(signal.getsignal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, print)
    try:
        connect().run()
    finally:
        assert signal.signal(signal.SIGTERM, before) is print
    assert seen == {signal.SIG_DFL}


@pytest.fixture
def voting(connect, training):
    """Each site votes for the lowest x among its public settings."""
    vars(training).update(dict.fromkeys(SITES, lambda params: params["x"]))
    return partial(connect, trials=4, schedule=None, privacy=fb.Privacy(epsilon=3))


def voters(party):
    return {voter.site for each in party.broadcasts for voter in each.voters}


def test_ballots_without_noise_give_what_the_simulator_gives(voting, tmp_path):
    network = voting(privacy=None)
    network.run()
    assert_as_simulated(network.federation, tmp_path, lambda _, params: params["x"])


def test_signed_ballots_count_and_a_forged_one_does_not(voting, tmp_path, caplog):
    keys = {site: fb.secure.Key.generate() for site in SITES}
    network = voting(keys={site: key.public for site, key in keys.items()})
    for site, key in keys.items():
        key.save(path := tmp_path / f"{site}.key")
        network.nodes[site].config["key"] = str(path)
    X = torch.rand(3, 2)
    forged = records.pack_update(network.federation.update("graz", 0, X, X[:, :1]))
    graz = network.nodes["graz"]
    graz.script = dict.fromkeys((0, 1), lambda m: Message(forged, reply_to=m))
    network.run()
    assert voters(network.tuner("oslo")) == voters(network.server) == {"oslo", "lyon"}
    assert caplog.text.count("answer of site graz is left out: its site has not") == 2
    assert "insecure-seed has no effect" in caplog.text
    assert network.tuner("oslo").ledger().spent == 3


@pytest.mark.parametrize("keys", [{}, {"keys": "none"}], ids=["keys", "no keys"])
def test_a_late_ballot_counts_and_reaches_the_sites_after_it(voting, keys):
    network = voting()
    _, lyon, graz = network.nodes.values()
    lyon.online = graz.online = False
    network.events[20] = lambda: setattr(lyon, "online", True)
    network.events[30] = lambda: setattr(graz, "online", True)
    network.run(**keys)
    heard = [voters(network.tuner(site)) for site in SITES]
    assert heard == [set(SITES[:1]), set(SITES[:2]), set(SITES)]
    assert [len(network.tuner(site).trials) for site in SITES] == [4, 4, 4]
    network.run()
    assert network.tuner("oslo").broadcasts == network.server.broadcasts
    assert [fb.Ledger.default(party).spent for party in (None, *SITES)] == [3] * 4


def test_a_site_that_joins_the_roster_votes_in_the_next_run(voting, training, tmp_path):
    network = voting()
    network.run()
    network.federation = fb.Federation(
        **network.federation.arguments | {"sites": [*SITES, "bern"]}
    )
    agree(network.federation, network.operator)
    network.add_node("bern", "bern").rename(network.operator / "keys" / "bern.pub")
    training.bern = training.oslo
    network.run()
    assert voters(network.tuner("bern")) == {*SITES, "bern"}


def test_a_server_that_lost_its_storage_gets_the_same_ballots(voting):
    network = voting(privacy=fb.Privacy(epsilon=0.01))
    network.run()
    released = network.server.broadcasts
    (network.operator / "server.db").unlink()
    network.run()
    assert network.server.broadcasts == released
    assert [len(fb.Ledger.default(site).entries()) for site in SITES] == [1, 1, 1]


def test_a_site_that_cannot_afford_its_ballot_still_finishes(voting, tmp_path):
    network = voting()
    ledger = fb.Ledger(tmp_path / "ledger.db", epsilon=1)
    network.nodes["graz"].config["ledger"] = str(ledger.path)
    network.run()
    assert voters(graz := network.tuner("graz")) == {"oslo", "lyon"}
    assert (len(graz.trials), ledger.spent) == (4, 0)


def test_a_node_that_keeps_sending_its_ballot_is_not_asked_for_ever(voting):
    network = voting()
    graz = network.nodes["graz"]
    graz.script[1] = lambda message: Message(graz.replies[0].content, reply_to=message)
    network.run()
    assert len(graz.requests) == 2
