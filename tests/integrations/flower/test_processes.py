"""A real SuperLink and SuperNodes. Each test is one deployment, as they are costly."""

import re
import shutil
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from select import select

import pytest

import fedbotorch as fb
from fedbotorch.integrations.flower import records
from fedbotorch.integrations.flower.config import write_app
from fedbotorch.integrations.flower.keys import write_node_key
from fedbotorch.integrations.flower.local import HOST, LocalDeployment, write_toml
from tests.integrations.flower import training
from tests.integrations.flower.helpers import (
    SEED,
    SITES,
    agree,
    assert_as_simulated,
    federation_of,
)
from tests.integrations.flower.training import IN_DATA, IN_EXCEPTION, IN_SCORES

pytestmark = pytest.mark.processes

NODE = {"federation": "federation.json", "storage": "site.db", "train": "train:train"}
SEEDED = {"insecure-seed": SEED}


@pytest.fixture
def root(tmp_path):
    write_app(tmp_path / "operator", tmp_path / "operator" / "federation.json")
    for name in [*SITES, "stranger"]:
        (tmp_path / name).mkdir()
        shutil.copy(training.__file__, tmp_path / name / "train.py")
    return tmp_path


def begin(federation, root):
    """A new campaign for the same nodes."""
    for path in [*root.glob("*/s*.db"), *root.glob("*/calls")]:
        path.unlink()
    agree(federation, *root.iterdir())
    return fb.Server(federation, storage=root / "operator" / "server.db")


class Plaintext(LocalDeployment):
    """A deployment without TLS or keys, whose nodes connect to `relay_port`."""

    relay_port = None

    def __init__(self, operator):
        super().__init__(operator)
        link = {"address": f"{HOST}:{self.port}", "insecure": True}
        write_toml(operator / ".flwr" / "config.toml", {"superlink": {"local": link}})

    def launch(self, folder, line, *arguments):
        line = re.sub(r"--(ssl-|root-|auth-|database)\S* \S+", "", line)
        line = line.replace("--enable-supernode-auth", "")
        line = re.sub(r"(?<=--superlink )\S+", f"{HOST}:{self.relay_port}", line)
        insecure = [] if line.startswith("flwr ") else ["--insecure"]
        return super().launch(folder, line, *insecure, *arguments)


def start_run(flower, overrides):
    write_toml(path := flower.operator / "overrides.toml", overrides)
    return flower.start_run("--run-config", str(path))


def complete(flower, overrides):
    run = start_run(flower, overrides)
    flower.wait(run.has_ended, "the run to end")
    return run.output


def wait_for(flower, run, condition, what):
    flower.wait(lambda: condition() or run.has_ended(), what)
    assert condition(), run.output


def has_connected(flower, node):
    """Flower ends a node that it does not admit."""
    flower.wait(lambda: "SuperNode ID" in node.output or node.poll(), "a node")
    if node.poll():
        node.kill()
    return not node.poll()


def test_with_tls_and_keys_through_kills(root):
    with LocalDeployment(root / "operator") as flower:
        link, nodes = flower.start_link(), {}
        for site in SITES:
            public = flower.register(root / site)
            shutil.copy(public, root / "operator" / "keys" / f"{site}.pub")
            nodes[site] = flower.start_node(root / site, {"site": site, **NODE})
        check_the_simulators_result_beside_a_stranger(flower, root)
        check_kills_of_the_link_and_of_a_node(flower, root, link, nodes["graz"])


def check_the_simulators_result_beside_a_stranger(flower, root):
    begin(federation := federation_of(trials=8, schedule=(5,)), root)
    folder, as_oslo = root / "stranger", {"site": "oslo", **NODE}
    write_node_key(folder / "node-key")
    assert not has_connected(flower, flower.start_node(folder, as_oslo))
    # Now the SuperLink admits its key, but the roster still lacks it.
    flower.register(folder)
    stranger = flower.start_node(folder, as_oslo)
    assert has_connected(flower, stranger)
    log = complete(flower, SEEDED)
    assert "3 of 3 sites have finished" in log
    assert_as_simulated(federation, root)
    assert "its key is not on the roster" in log
    assert "Receiving" not in stranger.output
    stranger.kill()


def check_kills_of_the_link_and_of_a_node(flower, root, link, graz):
    # Round 1 has one trial, so a short deadline. The trials after it have a long one.
    server = begin(federation := federation_of(trials=36, schedule=(5, 6)), root)
    ledger = fb.Ledger(root / "operator" / "ledger.db", delta=1e-5)
    config = {**SEEDED, "ledger": str(ledger.path)}
    (root / "graz" / "hold").write_text("6")
    run = start_run(flower, config)
    wait_for(flower, run, (root / "graz" / "held").exists, "graz's sixth trial")
    wait_for(flower, run, lambda: len(server.submitted(1)) == 2, "two updates")
    (first,) = server.broadcasts

    for process in [*link, run]:
        process.kill()
    flower.start_link()
    run = start_run(flower, {**config, "hours-per-trial": 20 / 3600})
    wait_for(flower, run, lambda: "Round 1 is open" in run.output, "the new run")
    graz.kill()
    wait_for(flower, run, lambda: len(server.broadcasts) == 2, "round 1")
    assert set(server.submitted(1)) == {"oslo", "lyon"}

    # The SuperLink admits a key again only once it has given up on the killed node.
    config = {"site": "graz", **NODE}
    while not has_connected(flower, flower.start_node(root / "graz", config)):
        assert not run.has_ended(), run.output
        threading.Event().wait(5)
    flower.wait(run.has_ended, "the run to end")
    assert "3 of 3 sites have finished" in run.output
    assert_as_simulated(federation, root, absent={"graz": [1]})
    assert server.broadcasts[0] == first
    assert [(e.round, e.insecure) for e in ledger.entries()] == [(0, True), (1, True)]
    calls = [len((root / site / "calls").read_text()) for site in SITES]
    assert calls == [36, 36, 37]


@contextmanager
def tap(port):
    """A relay to `port`. Yields its own port, and all that each connection sent."""
    streams = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            streams.append(sent := bytearray())
            with suppress(OSError), socket.create_connection((HOST, port)) as link:
                other = {link: self.request, self.request: link}
                while data := (source := select(list(other), [], [])[0][0]).recv(65536):
                    if source is self.request:
                        sent += data
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.server_address[1], streams
        finally:
            relay.shutdown()


def test_nothing_but_the_update_reaches_the_server(root):
    with (
        Plaintext(root / "operator") as flower,
        tap(flower.port) as (port, streams),
    ):
        flower.relay_port = port
        flower.start_link()
        nodes = [
            flower.start_node(root / site, {"site": site, **NODE}) for site in SITES
        ]
        check_refusals(flower, root, nodes)
        begin(federation := federation_of(trials=8, schedule=(5, 6)), root)
        log = complete(flower, {**SEEDED, "keys": "none"})
    assert "3 of 3 sites have finished" in log
    expected = assert_as_simulated(federation, root)

    # The tap sees what the sites mean to send, and the sites do hold the markers.
    received = b"\n".join(streams)
    assert records.FAILED.reason.encode() in received
    for site, node in zip(SITES, nodes, strict=True):
        tuner = fb.Tuner(federation, site, storage=root / site / "site.db")
        assert all(tuner.update(r).to_json().encode() in received for r in (0, 1))
        assert all(mark in node.output for mark in (IN_EXCEPTION, IN_DATA, IN_SCORES))
    secrets = [mark.encode() for mark in (IN_EXCEPTION, IN_DATA, IN_SCORES)]
    for trial in (trial for trials in expected.trials.values() for trial in trials):
        numbers = [*trial.params.values(), trial.value]
        telling = [n for n in numbers if n is not None and len(repr(n)) > 12]
        secrets += [repr(n).encode() for n in telling]
        secrets += [struct.pack("<d", n) for n in telling]
    kept = [p.read_bytes() for p in (root / "operator").rglob("*") if p.is_file()]
    assert not [s for s in secrets if any(s in seen for seen in [received, *kept])]
    # So a proxy in front of the SuperLink need pass nothing else.
    assert received.count(b" HTTP/1.1\r\n") == received.count(b"POST /v1/fleet/")


def check_refusals(flower, root, nodes):
    """Two sites agreed to a smaller ε. The third has code that raises on import."""
    offered, agreed = (
        federation_of(privacy=fb.Privacy(epsilon=epsilon, delta=1e-5))
        for epsilon in (8.0, 3.0)
    )
    server = begin(offered, root)
    agree(agreed, root / "oslo", root / "lyon")
    (root / "graz" / "train.py").write_text(f"raise OSError('{IN_EXCEPTION}')")
    log = complete(flower, {"keys": "none"})
    assert "no site sent an update for round 0" in log
    assert records.OTHER_FEDERATION.reason in log
    for site, node in zip(["oslo", "lyon"], nodes, strict=False):
        assert records.OTHER_FEDERATION.reason in node.output
        assert not (root / site / "calls").exists()
    assert f"OSError: {IN_EXCEPTION}" in nodes[2].output
    assert server.epsilon == 0
    shutil.copy(training.__file__, root / "graz" / "train.py")
