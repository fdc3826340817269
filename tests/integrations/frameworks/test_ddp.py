"""Two ranks on the CPU, which talk by gloo on the loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.integrations.frameworks.tuning import (
    BATCHES,
    EPOCHS,
    load,
    noted,
    tuner_of,
)
from tests.manual import ROOT

pytestmark = [pytest.mark.processes, pytest.mark.filterwarnings("ignore")]
TUNING = Path(__file__).with_name("tuning.py")
FAULTY = """
import os
from fedbotorch.integrations import ddp
from tests.integrations.frameworks.tuning import tuner_of
import torch

ddp._PATIENCE = 3
torch.distributed.init_process_group("gloo")

def train(params, trial):
    is_second = os.environ["RANK"] == "1"
    if trial.number == 0 or (trial.number == 3 and is_second):
        raise ValueError("before training")
    torch.distributed.all_reduce(total := torch.tensor(params["speed"]))
    if trial.number == 1 and is_second:
        raise KeyError("after training")
    return total

with ddp.on_every_rank(train) as objective:
    tuner_of().optimize(objective)
"""


def launch(*arguments, torchrun=False):
    if torchrun:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
        arguments = ("-m", "torch.distributed.run", *options.split(), *arguments)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": loopback}
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | variables | {"MASTER_ADDR": "127.0.0.1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            # The pipe closes only once every rank has exited.
            printed = process.communicate(timeout=240)[0]
        except subprocess.TimeoutExpired:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()
            raise
    return process.returncode, printed


@pytest.mark.parametrize(
    ("library", "launcher"),
    [
        ("lightning", "ddp"),
        ("lightning", "ddp_spawn"),
        ("transformers", "torchrun"),
    ],
)
def test_the_ranks_pause_and_resume_together(library, launcher):
    code, printed = launch(TUNING, library, launcher, torchrun=launcher == "torchrun")
    assert code == 0, printed
    trial, *others = tuner_of().trials
    assert (trial.state, trial.cost, others) == ("complete", 1, []), printed
    # A thread of gloo's that outlives Python aborts its rank now and then.
    assert set(noted("threads")) == {0}
    assert noted("batches", 0) == noted("batches", 1) == list(range(EPOCHS * BATCHES))
    assert len(noted("own")) == 2
    assert trial.curve == pytest.approx(noted("scores"), abs=1e-6)
    assert trial.value == min(trial.curve) < trial.curve[-1]
    assert load(library).best_score(trial.directory) == pytest.approx(
        trial.value, abs=1e-6
    )


def test_ranks_with_a_tuner_each_are_refused():
    code, printed = launch(TUNING, "lightning", "unshared")
    assert code != 0
    assert "See fedbotorch.integrations.ddp.on_every_rank" in printed
    assert not Path("batches-0.txt").exists()


def test_an_error_fails_its_trial_unless_it_leaves_a_rank_waiting():
    Path("faulty.py").write_text(FAULTY)
    code, printed = launch("faulty.py", torchrun=True)
    assert code != 0
    assert "out of step: rank 1 raised ValueError('before training')" in printed
    first, second, third = (tuner := tuner_of()).trials
    assert first.reason == "ValueError: before training"
    assert "rank 1 raised KeyError('after training')" in second.reason
    assert third.value == pytest.approx(2 * third.params["speed"])
    assert [trial.id for trial in tuner.pending] == [3]
