"""examples/fedavg.py on a real SuperLink, against FedAvg worked out in this process."""

import runpy
import sys

import pytest
import torch
from flwr.app import ArrayRecord
from torch.nn.functional import cross_entropy

import fedbotorch as fb
from tests.manual import ROOT

pytestmark = pytest.mark.processes


def joint_losses(example, params, sites, rounds):
    data = [example["data_of"](site, sites) for site in range(sites)]
    sizes = torch.tensor([float(len(y)) for (_, y), _ in data])
    weights = None
    for _ in range(rounds):
        states = []
        for training, _ in data:
            example["fit"](model := example["network"](weights), *training, params)
            states.append(model.state_dict())
        stacked = {k: torch.stack([each[k] for each in states], -1) for k in states[0]}
        weights = ArrayRecord({k: v @ sizes / sizes.sum() for k, v in stacked.items()})
    model = example["network"](weights)
    return [cross_entropy(model(X), y).item() for _, (X, y) in data]


def test_the_sites_vote_for_the_best_joint_model(tmp_path, monkeypatch, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "fedavg.py"))
    # At this ε a vote is false once in 5e12 draws.
    options = ["--sites", "2", "--rounds", "1", "--epsilon", "30"]
    monkeypatch.setattr(sys, "argv", ["fedavg.py", *options, "--folder", str(tmp_path)])
    example["main"]()
    tuners = [fb.Tuner.open(tmp_path / f"site-{n}" / "site.db") for n in range(2)]
    settings = tuners[0].federation.public_settings("0")
    with torch.random.fork_rng(devices=[]):
        losses = torch.tensor([joint_losses(example, p, 2, 1) for p in settings])
    for tuner, expected in zip(tuners, losses.T, strict=True):
        scores = [trial.value for trial in tuner.trials]
        assert scores == pytest.approx(expected.tolist(), rel=1e-3)
        assert tuner.ballot.choice == expected.argmin()
        assert tuner.ledger().spent == 30
    best = settings[losses.mean(1).argmin()]
    assert best != settings[0]
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first == f"votes: 2  lr = {best['lr']:.3g}, epochs = {best['epochs']}"
    assert "not the joint training" in last
