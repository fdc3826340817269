"""The demo as a user runs it, and the end of every process that it starts."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import fedbotorch as fb
from fedbotorch.integrations.flower.processes import Supervisor

pytestmark = pytest.mark.processes

DEMO = [sys.executable, "-m", "fedbotorch", "flower", "demo", "--sites", "2"]


class Watched:
    """A command, with every process and listening address that was seen under it."""

    def __init__(self, popen):
        self.popen, self.seen, self.hosts = popen, {}, set()

    def watch(self, until=lambda: False):
        deadline = time.monotonic() + 1800
        while self.popen.poll() is None and not until():
            assert time.monotonic() < deadline
            with suppress(psutil.Error):
                for child in psutil.Process(self.popen.pid).children(recursive=True):
                    self._note(child)
            time.sleep(0.5)

    def _note(self, child):
        self.seen[child] = child.name()
        sockets = child.net_connections("tcp")
        self.hosts |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}

    @property
    def left(self):
        return [process for process in self.seen if is_alive(process)]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def watched(command, folder):
    environment = os.environ | {"TMPDIR": str(folder), "HOME": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as popen:
        try:
            yield Watched(popen)
        finally:
            popen.terminate()


@pytest.mark.parametrize("mode", [[], ["--secure"]], ids=["ballots", "secure"])
def test_the_demo_tunes_a_model_and_leaves_no_process(tmp_path, mode):
    command = [*DEMO, *mode, "--json", "--folder", tmp_path / "kept"]
    with watched(command, tmp_path) as demo:
        demo.watch()
        assert demo.popen.returncode == 0
        report = json.loads(demo.popen.stdout.read())
    assert report["rounds"] == 1 + len(mode)
    assert 2.9 < report["epsilon"] <= 3
    # Guessing among ten digits would give 2.3.
    assert [best["value"] < 1 for best in report["best"].values()] == [True, True]
    assert {"flwr-serverapp", "flwr-clientapp"} <= set(demo.seen.values())
    assert demo.hosts == {"127.0.0.1"}
    assert not demo.left
    assert (tmp_path / "kept" / "site-1" / "site.db").exists()
    assert not (tmp_path / ".flwr").exists()
    server = fb.Server.open(tmp_path / "kept" / "operator" / "server.db")
    parties = [(len(each.answers), len(each.voters)) for each in server.broadcasts]
    assert parties == ([(2, 0), (2, 0)] if mode else [(0, 2)])


def test_ctrl_c_leaves_no_process_and_no_folder(tmp_path):
    with watched(DEMO, tmp_path) as demo:
        demo.watch(until=lambda: "flwr-serverapp" in demo.seen.values())
        assert demo.left
        demo.popen.send_signal(signal.SIGINT)
        demo.watch()
    assert demo.popen.returncode == 130
    assert not demo.left
    assert not list(tmp_path.glob("fedbotorch-*"))


@pytest.mark.parametrize(
    ("ending", "raised"),
    [
        (signal.SIGTERM, SystemExit),
        (signal.SIGHUP, SystemExit),
        (None, fb.FedBoTorchError),
    ],
)
def test_any_ending_reaches_even_a_stubborn_grandchild(tmp_path, ending, raised):
    command = ["sh", "-c", "trap '' TERM INT HUP; sleep 600 & echo $!; wait"]
    grandchildren = []

    def run():
        with Supervisor() as processes:
            shell = processes.start(command, tmp_path / "a", os.environ, service=True)
            processes.wait(lambda: shell.output, "its child")
            grandchildren.append(psutil.Process(int(shell.output)))
            if ending:
                signal.raise_signal(ending)
            dying = ["sh", "-c", "echo the cause"]
            processes.start(dying, tmp_path / "b", os.environ, service=True)
            processes.wait(lambda: False, "nothing")

    with pytest.raises(raised, match=str(128 + ending) if ending else "the cause"):
        run()
    assert not is_alive(*grandchildren)
