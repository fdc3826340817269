"""Real ZeroMQ sockets, and real processes, on loopback."""

import json
import logging
import random
import re
import socket
import stat
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

import fedbotorch as fb
from tests.helpers import SAMPLES
from tests.manual import blocks, execute

pytest.importorskip("zmq")

from fedbotorch.integrations.zmq import Node, make_key, node
from fedbotorch.integrations.zmq.network import Network


def free_addresses(count):
    with ExitStack() as stack:
        held = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            for _ in range(count)
        ]
        return [f"tcp://127.0.0.1:{each.getsockname()[1]}" for each in held]


def write_ring(folder, sites, arms="ab", horizon=2000):
    lines = [f"arms = {list(arms)}", f"horizon = {horizon}", "epsilon = 1.0"]
    for number, address in enumerate(free_addresses(len(sites))):
        lines += [
            f"[sites.{sites[number]}]",
            f'address = "{address}"',
            f'key = "{make_key(folder / f"{sites[number]}.key")}"',
            f'neighbours = ["{sites[number - 1]}"]',
        ]
    (folder / "ring.toml").write_text("\n".join(lines))
    return folder / "ring.toml"


def write_impostor(network, site):
    """The network's file, with a new key in the place of `site`'s."""
    keys = [make_key(network.parent / f"{name}.key") for name in (site, "stranger")]
    (network.parent / "stranger.toml").write_text(network.read_text().replace(*keys))
    return network.parent / "stranger.toml", keys[1]


def start(network, name, **options):
    key, storage = (network.parent / f"{name}.{end}" for end in ("key", "db"))
    return Node(network, key, storage=storage, **{"interval": 0.02} | options)


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_key_is_private_and_never_replaced(tmp_path):
    public = make_key(tmp_path / "a.key")
    assert make_key(tmp_path / "a.key") == public != make_key(tmp_path / "b.key")
    assert stat.S_IMODE((tmp_path / "a.key").stat().st_mode) == 0o600
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(fb.FedBoTorchError, match="notes is not a key"):
        make_key(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_key_that_others_can_read_is_refused(tmp_path):
    network = write_ring(tmp_path, ["oslo", "lyon"])
    (key := tmp_path / "oslo.key").chmod(0o644)
    for use in (lambda: start(network, "oslo"), lambda: make_key(key)):
        with pytest.raises(fb.FedBoTorchError, match="chmod 600"):
            use()


def test_the_first_releases_files_still_open(tmp_path):
    (key := tmp_path / "key").touch(0o600)
    key.write_bytes((SAMPLES / "gossip-key-v1.json").read_bytes())
    network = Network.load(SAMPLES / "gossip-network-v1.toml")
    assert network.sites["oslo"].key == make_key(key)
    assert list(network.graph().edges) == [("oslo", "lyon")]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("epsilon = 1.0", "", "epsilon is missing"),
        ("epsilon = 1.0", "epsilon = 0", "ring.toml: epsilon must be above 0"),
        ("horizon", "horizen", "did you mean 'horizon'"),
        ("horizon", "version = 2\nhorizon", "version must be at most 1"),
        ('["lyon"]', '["lion"]', "did you mean 'lyon'"),
        ("tcp://", "", "sites.oslo.address must be tcp://HOST:PORT"),
        ('key = "', 'key = "é', "sites.oslo.key must be the 40 characters"),
        ("neighbours", "#", "must be connected"),
    ],
)
def test_a_wrong_network_file_is_refused(tmp_path, old, new, cause):
    network = write_ring(tmp_path, ["oslo", "lyon"])
    network.write_text(network.read_text().replace(old, new), encoding="utf-8")
    with pytest.raises(fb.FedBoTorchError, match=cause):
        start(network, "oslo")
    assert not (tmp_path / "oslo.db").exists()


def test_the_manuals_node_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ring(tmp_path, ["oslo", "lyon"], horizon=20).rename("network.toml")
    (code,) = blocks("gossip.md", "py")
    names = execute(re.sub(r"wait\(\d+", "wait(0", code), pull=lambda arm: 0.5)
    assert names["agent"].pulls == {"a": 10, "b": 10}


def test_a_second_start_is_refused_and_harms_nothing(tmp_path):
    network = write_ring(tmp_path, ["oslo", "lyon"])
    with start(network, "oslo") as first:
        with pytest.raises(fb.FedBoTorchError, match="cannot listen at"):
            start(network, "oslo")
        first.agent.observe("a", 1)
    write_impostor(network, "oslo")
    with pytest.raises(fb.FedBoTorchError, match=r"no site in .* has the key"):
        start(network, "stranger")


def test_a_refused_key_gets_through_once_it_is_listed(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(node, "_REDIAL_SECONDS", 0.5)
    caplog.set_level(logging.INFO, "fedbotorch.gossip")
    network = write_ring(tmp_path, ["oslo", "lyon"])
    renewed, key = write_impostor(network, "lyon")
    with start(renewed, "stranger"):
        with start(network, "oslo"):
            until(lambda: f"refused the unknown key {key}" in caplog.text)
        assert "heard from" not in caplog.text
        with start(renewed, "oslo"):
            until(lambda: {"heard from lyon", "heard from oslo"} <= {*caplog.messages})


def test_other_settings_are_logged_and_lost_storage_stops_the_node(tmp_path, caplog):
    network = write_ring(tmp_path, ["oslo", "lyon"])
    other = tmp_path / "other.toml"
    other.write_text(network.read_text().replace("epsilon = 1.0", "epsilon = inf"))
    with start(network, "oslo") as oslo:
        with start(other, "lyon"):
            until(lambda: "from lyon: cannot take the message" in caplog.text)
        assert "in: epsilon" in caplog.text
        (tmp_path / "lyon.db").unlink()
        with start(network, "lyon") as lyon:
            while oslo.agent.best is None:
                for each in (oslo.agent, lyon.agent):
                    each.observe(each.choose(), 0.5)
        (tmp_path / "lyon.db").unlink()
        with pytest.raises(fb.FedBoTorchError, match="lost or rolled back"):
            start(network, "lyon").wait(120)


class Process:
    """`fedbotorch gossip run`, driven through its standard input and output."""

    def __init__(self, stack, network, name, *options):
        self.log = network.parent / f"{name}-{time.monotonic_ns()}.log"
        line = f"gossip run {network.name} --key {name}.key --storage {name}.db --json"
        self.child = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "fedbotorch",
                *line.split(),
                "--interval=0.25",
                *options,
            ],
            cwd=network.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(self.log.open("w")),
            text=True,
            bufsize=1,
        )
        stack.enter_context(self.child)
        stack.callback(self.child.kill)

    def read(self):
        line = self.child.stdout.readline()
        assert line, self.log.read_text()
        return json.loads(line)

    def await_log(self, text, times=1):
        def is_there():
            assert self.child.poll() is None, self.log.read_text()
            return self.log.read_text().count(text) >= times

        until(is_there)


@pytest.mark.processes
def test_five_processes_on_a_ring_find_the_best_arm_through_a_kill(tmp_path):
    sites, arms = ["oslo", "lyon", "graz", "cork", "bari"], "abc"
    # No site's own best arm is c, which is best by 0.8 to at most 0.6.
    means = [[1, 0, 0.8], [1, 0, 0.8], [0, 1, 0.8], [0, 1, 0.8], [0.9, 0, 0.8]]
    network, rng = write_ring(tmp_path, sites, arms, horizon=900), random.Random(0)

    def pull_in_turn(nodes, steps):
        for _ in range(steps):
            for name, each in nodes.items():
                mean = means[sites.index(name)][arms.index(each.read()["arm"])]
                print(int(rng.random() < mean), file=each.child.stdin)
            time.sleep(0.02)

    with ExitStack() as stack:
        nodes = {name: Process(stack, network, name) for name in sites}
        for each in nodes.values():
            each.await_log("heard from", 2)
        pull_in_turn(nodes, 100)

        graz = nodes.pop("graz")
        assert graz.read()["step"] == 101
        graz.child.kill()
        graz.child.wait()
        forged, key = write_impostor(network, "graz")
        stranger = Process(stack, forged, "stranger")
        pull_in_turn(nodes, 100)
        for name in ("lyon", "cork"):
            nodes[name].await_log(f"refused the unknown key {key}")
        assert stranger.read()["step"] == 1
        stranger.child.stdin.close()
        assert stranger.read()["steps"] == stranger.child.wait() == 0
        assert "heard from" not in stranger.log.read_text()

        nodes["graz"] = graz = Process(stack, network, "graz")
        graz.await_log("heard from", 2)
        pull_in_turn({"graz": graz}, 100)
        pull_in_turn(nodes, 700)
        for name, each in nodes.items():
            status = each.read()
            assert (status["site"], status["steps"], status["epsilon"]) == (
                name,
                900,
                1,
            )
            assert (status["best"], status["members"]) == ("c", sorted(sites))
            assert "b" not in status["active"]
            assert "cannot take" not in each.log.read_text()
