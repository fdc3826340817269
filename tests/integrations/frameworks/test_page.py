"""The code of docs/frameworks.md as it stands, and the example that it names."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.utils.data import TensorDataset

import fedbotorch as fb
from tests.integrations.frameworks.tuning import load, noted
from tests.manual import ROOT, blocks, execute

pytestmark = pytest.mark.filterwarnings("ignore")
SITE, LIGHTNING, TRANSFORMERS, RANKS, TENSORBOARD = blocks("frameworks.md", "py")
TRAIN = """
def train(params, trial):
    for epoch in range(trial.step + 1, 10):
        if not trial.report(epoch, abs(params["lr"] - 0.01) + 1 / epoch):
            break
"""
# Each worker waits in its first trial until the other has one too.
WORKER = """
import os, pathlib, time

def train(params, trial, train=train):
    with open(f"task-{os.environ['SLURM_ARRAY_TASK_ID']}", "a") as file:
        print(trial.number, trial.step, file=file)
    deadline = time.monotonic() + 100
    while len(list(pathlib.Path().glob("task-*"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    train(params, trial)

fb.Tuner(federation, "oslo", storage="oslo.db").optimize(train, resume=True)
"""
PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"


def was_resumed(tuner):
    """The initial trials all pause, so one that is complete has resumed."""
    return any(t.metadata["source"] == "initial" and t.value for t in tuner.trials)


@pytest.mark.slow
def test_lightning():
    library = load("lightning")

    class Model(library.Model):
        def __init__(self, lr):
            super().__init__(lr / 0.02)
            self.save_hyperparameters()

    rows = (TensorDataset(torch.zeros(count)) for count in (2, 1))
    data = library.L.LightningDataModule.from_datasets(*rows)
    names = execute(SITE + LIGHTNING, Model=Model, data=data)
    tuner = names["tuner"]
    assert names["model"].loss(0.5).item() == pytest.approx(tuner.best.value)
    assert len(noted("batches")) == 2 * sum(t.step for t in tuner.trials)
    assert was_resumed(tuner)


@pytest.mark.slow
def test_transformers():
    library = load("transformers")
    library.hf.BertForSequenceClassification(library.CONFIG).save_pretrained("tiny")
    data = {"train_dataset": library.rows(1.0, 2), "eval_dataset": library.rows(0.5, 1)}
    names = execute(SITE + TRANSFORMERS, name="tiny", data=data)
    best = names["tuner"].best
    assert library.score_of(names["model"]) == pytest.approx(best.value, abs=1e-6)
    assert was_resumed(names["tuner"])


@pytest.mark.slow
def test_one_process_leads_itself():
    assert was_resumed(execute(SITE + TRAIN + RANKS)["tuner"])


@pytest.mark.slow
def test_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def train(params, trial):
        # TensorBoard orders a run's files by the second in which they were made.
        time.sleep(bool(trial.step))
        execute(TRAIN)["train"](params, trial)

    tuner = execute(SITE + TENSORBOARD, train=train)["tuner"]
    assert was_resumed(tuner)
    for trial in tuner.trials:
        points = EventAccumulator(f"runs/{trial.id}").Reload().Scalars("curve")
        assert [point.step for point in points] == trial.curve_steps
        assert [point.value for point in points] == pytest.approx(trial.curve)
    logged = EventAccumulator(f"runs/{tuner.best.id}/score").Reload()
    assert logged.Scalars("score")[0].value == pytest.approx(tuner.best.value)
    assert b"lr" in b"".join(logged.PluginTagToContent("hparams").values())


@pytest.mark.processes
def test_two_tasks_of_a_slurm_array_share_a_site(tmp_path):
    Path("tune.py").write_text(SITE + TRAIN + WORKER)
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "SLURM_SUBMIT_DIR": str(tmp_path),
        "SLURM_CPUS_PER_TASK": "1",
    }
    tasks = [
        subprocess.Popen(
            ["bash", "-c", *blocks("frameworks.md", "sh")],
            cwd=tmp_path.parent,
            env=variables | {"SLURM_ARRAY_TASK_ID": task},
        )
        for task in "12"
    ]
    assert [task.wait() for task in tasks] == [0, 0]
    one, two = (Path(f"task-{task}").read_text().splitlines() for task in "12")
    assert len({*one, *two}) == len(one) + len(two)
    tuner = fb.Tuner.open("oslo.db")
    assert (tuner.pending, tuner.remaining) == ([], 0)
    assert 7 < sum(trial.cost for trial in tuner.trials) <= 8 + 1e-9


@pytest.mark.slow
def test_the_example_fine_tunes_a_pretrained_model(monkeypatch, capsys):
    hf = load("transformers").hf
    try:
        hf.AutoTokenizer.from_pretrained(PRETRAINED)
        hf.AutoModel.from_pretrained(PRETRAINED)
    except OSError as error:
        pytest.skip(f"{PRETRAINED} cannot be loaded: {error}")
    arguments = "fine_tune.py --trials 1 --epochs 2 --sentences 32"
    monkeypatch.setattr(sys, "argv", arguments.split())
    names = execute((ROOT / "examples" / "fine_tune.py").read_text())
    assert len(re.findall("-> (praise|complaint)", capsys.readouterr().out)) == 2
    trainer = hf.Trainer(names["classify"].model, processing_class=names["tokenizer"])
    again = trainer.evaluate(names["sentences"](names["VALIDATION"]))
    assert again["eval_loss"] == pytest.approx(names["best"].value, abs=1e-5)
