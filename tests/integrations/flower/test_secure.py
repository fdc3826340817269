"""A secure sum over the real apps, with two sites and an outside body as holders."""

from unittest.mock import patch

import pytest
import torch

import fedbotorch as fb
from fedbotorch.privacy import discrete
from fedbotorch.secure import protocol
from tests.integrations.flower.helpers import SITES
from tests.integrations.flower.test_apps import connect, training  # noqa: F401
from tests.secure.parties import KEYS, secure_sum

HOLDERS = ["oslo", "lyon", "bank"]


@pytest.fixture
def network(connect):  # noqa: F811
    network = connect(trials=3, schedule=(1, 2), secure=secure_sum(holders=HOLDERS))
    network.config["insecure-seed"] = ""
    network.add_node("bank", "bank").rename(network.operator / "keys" / "bank.pub")
    network.nodes["bank"].config = {
        "federation": network.nodes["bank"].config["federation"]
    }
    for name, node in network.nodes.items():
        key = fb.secure.Key(KEYS[name]._secret)
        key.save(network.root / name / "secret")
        node.config["key"] = str(key.path)
        if name in HOLDERS:
            store = network.root / name / "holder.db"
            fb.secure.Holder(network.federation, name, key, storage=store)
            node.config["holder-storage"] = str(store)
    return network


def rounds(network):
    return [each.round for each in network.tuner("graz").broadcasts]


def test_a_campaign_runs_and_the_outside_holder_is_asked_for_nothing_else(network):
    network.run()
    assert network.tuner("oslo").broadcasts == network.server.broadcasts
    assert rounds(network) == [0, 1]
    assert [network.server.submitted(n) for n in (0, 1)] == [sorted(SITES)] * 2
    assert len(network.nodes["bank"].requests) == 2
    assert "vector" not in str(
        [r.content for n in network.nodes.values() for r in n.replies]
    )


def test_with_a_silent_holder_the_sites_go_on_and_the_round_waits(network):
    network.nodes["bank"].online = False
    with pytest.raises(fb.FedBoTorchError, match=r"waits for the holders \['bank'\]"):
        network.run()
    assert (len(network.tuner("graz").trials), rounds(network)) == (3, [])
    network.nodes["bank"].online = True
    network.run()
    assert rounds(network) == [0, 1]


@pytest.mark.parametrize(("spoilt", "released"), [(HOLDERS, [0, 1]), (["bank"], [1])])
def test_a_site_whose_shares_do_not_open_is_left_out(network, spoilt, released):
    sealed_to, node = protocol.sealed_to, network.nodes["graz"]
    keys = [KEYS[name].public for name in spoilt]

    def misseal(public, share, info):
        return sealed_to(public, share, b"" if public in keys else info)

    def dishonest(message):
        with patch.object(protocol, "sealed_to", misseal):
            return node.app(message)

    node.script[0] = dishonest
    network.run()
    assert rounds(network) == released
    assert network.server.is_lost(0) == (0 not in released)
    assert [network.server.submitted(n) for n in (0, 1)] == [
        ["lyon", "oslo"],
        ["graz", "lyon", "oslo"],
    ]


def test_an_overlong_envelope_loses_its_round_and_no_other(network, caplog):
    node = network.nodes["graz"]

    def dishonest(message):
        with (
            patch.object(discrete, "STEPS", 2**30),
            patch.object(protocol, "finite", torch.ones_like),
        ):
            return node.app(message)

    node.script[0] = dishonest
    network.run()
    assert rounds(network) == [1]
    assert "too long to be honest" in caplog.text


def test_holders_need_node_keys(network):
    with pytest.raises(fb.FedBoTorchError, match='keys cannot be "none"'):
        network.run(keys="none")
