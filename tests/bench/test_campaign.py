import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import brier_score_loss

import fedbotorch as fb
from fedbotorch.bench.campaigns import trainer as training
from fedbotorch.bench.campaigns.comparison import Losses, reach, run
from fedbotorch.bench.campaigns.data import digits, load
from fedbotorch.bench.campaigns.networks import DEFAULT
from fedbotorch.bench.campaigns.trainer import EPOCHS, Result, Trainer
from fedbotorch.bench.campaigns.tuners import tuners
from fedbotorch.cli import campaign as commands
from tests.cli.commands import cli, data, in_an_empty_folder, refusal  # noqa: F401

TUNERS = tuners(fb.Privacy(epsilon=3))
RNG = np.random.default_rng


def save_people(rows=120, **changes):
    """Two subjects. The first column is the time."""
    X, y = RNG(0).normal(size=(rows, 4)), np.arange(rows) // 30 % 2
    X[:, 0], X[:, 1] = np.arange(rows) / 128, X[:, 1] + 2 * y
    arrays = {"X": X, "y": y, "subject": np.arange(rows) // 60} | changes
    np.savez("people", **{k: v for k, v in arrays.items() if v is not None})
    return Path("people.npz")


def save_stays(**changes):
    """Specialty n has 30 * (10 - n) stays."""
    specialty = np.repeat(np.arange(10), 30 * np.arange(10, 0, -1))
    draw = RNG(0).integers
    arrays = {
        "medication": draw(4, size=(len(specialty), 3)),
        "readmitted": draw(3, size=len(specialty)),
        "specialty": specialty,
        "admission_source": 7 * draw(2, size=len(specialty)),
        "discharge_disposition": draw(5, size=len(specialty)),
    }
    np.savez("stays", **arrays | changes)
    return Path("stays.npz")


@pytest.fixture
def people():
    return load(save_people())


def test_no_two_parts_of_a_recording_have_neighbouring_windows(people):
    for rows in people.owners:
        parts = people.splitter(people.y[rows], ())
        part_of = {row: n for n, part in enumerate(parts) for row in part.tolist()}
        assert len(part_of) == sum(map(len, parts)) > 0.8 * len(rows)
        labels = people.y[rows].tolist()
        for row, part in part_of.items():
            if row + 1 in part_of and labels[row] == labels[row + 1]:
                assert part_of[row + 1] == part


def test_a_random_split_is_disjoint_and_stratified_and_follows_the_seed():
    task = digits()
    y = task.y[task.owners[0]]
    parts = task.splitter(y, (0,))
    assert torch.cat(parts).sort().values.tolist() == list(range(len(y)))
    counts = torch.stack([y[part].bincount() for part in parts])
    assert (counts.amax(0) - counts.amin(0)).max() <= 1
    assert not torch.equal(parts[0], task.splitter(y, (1,))[0])


def test_each_site_of_the_digits_is_one_form():
    labels = load_digits().target
    forms = ["".join(map(str, labels[rows])) for rows in digits().owners]
    assert len(forms) == 14
    assert all(120 <= len(form) <= 130 and form.count("0955650") == 1 for form in forms)
    assert sum(form.startswith("0123456789") for form in forms) >= 11


def test_the_sites_of_the_stays_are_the_largest_known_specialties():
    task = load(save_stays())
    assert [len(rows) for rows in task.owners] == list(range(270, 30, -30))
    # Each of five columns has one code, and the specialty is not among them.
    assert task.X.shape[1] == 3 * 4 + 2 + 5
    assert task.X.sum(-1).unique().tolist() == [5]


def test_images_are_shrunk_and_get_a_cnn():
    X = RNG(0).integers(255, size=(60, 28, 28))
    task = load(
        save_people(X=X, y=np.arange(60) % 3, subject=None, writer=X[:, 0, 0] % 2)
    )
    assert (task.name, task.X.shape) == ("handwriting", (60, 1, 14, 14))
    assert "channels" in task.space.parameters
    assert len(list(Trainer(task, 0)("1", DEFAULT))) == EPOCHS


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda: save_people(subject=None), "exactly one of the arrays"),
        (lambda: save_people(writer=np.zeros(120)), "exactly one of the arrays"),
        (lambda: save_people(subject=np.arange(120)), "too few rows"),
        (lambda: save_people(subject=None, writer=np.zeros(120)), "must hold images"),
        (lambda: save_stays(readmitted=np.zeros(3)), "one number for each stay"),
        (lambda: save_stays(specialty=np.zeros(1650)), "more than one specialty"),
        (lambda: "missing.npz", "cannot read missing.npz"),
    ],
)
def test_a_wrong_file_is_refused_before_any_run(save, words):
    Path(save_people()).rename("good.npz")
    assert words in refusal(f"bench campaign --data good.npz --data {save()}")


def test_the_loss_is_scikit_learns_brier_score():
    model, X = torch.nn.Linear(4, 3), torch.randn(30, 4)
    y, chances = torch.arange(30) % 3, model(X).double().softmax(-1).detach()
    expected = brier_score_loss(y, chances)
    assert training._brier_score(model, X, y) == pytest.approx(expected, abs=1e-6)


def test_a_site_chooses_by_validation_among_what_it_has_paid_for(people):
    trainer = Trainer(people, 0)
    results = [(0.4, 0.1, 2), (0.45, 0.0, 3), (0.3, 0.2, 4), (0.0, 0.0, 6)]
    trainer.results["0"] = [Result(*each) for each in results]
    valid, test = trainer.curves(5)
    assert valid[0].tolist() == pytest.approx([0.5, 0.4, 0.4, 0.3, 0.3])
    assert test[0].tolist() == pytest.approx([0.5, 0.1, 0.1, 0.2, 0.2])
    assert valid[1].tolist() == [0.5] * 5


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[pytest.mark.slow] * (name in ("syne-tune", "botorch"))
        )
        for name in TUNERS
        if name != "default"
    ],
)
def test_a_tuner_spends_its_epochs_and_no_more(people, name):
    trials = 6 if name in ("syne-tune", "botorch") else 3
    TUNERS[name](trainer := Trainer(people, 0), trials)
    for site, spent in trainer.epochs.items():
        assert (trials - 1) * EPOCHS < spent <= trials * EPOCHS
        assert trainer.results[site]


def test_each_site_on_the_board_has_the_others_ballots(people, monkeypatch):
    known, optimize = [], fb.Tuner.optimize

    def watched(tuner, *others, **options):
        optimize(tuner, *others, **options)
        known.append(sum(len(each.voters) for each in tuner.broadcasts))

    monkeypatch.setattr(fb.Tuner, "optimize", watched)
    TUNERS["board"](Trainer(replace(people, sites=3), 0), 2)
    assert known[-3:] == [3, 3, 3]


def test_no_ballot_arrives_where_nothing_is_shared(people, monkeypatch):
    results, simulate = [], fb.simulate
    monkeypatch.setattr(
        fb, "simulate", lambda *a, **k: results.append(simulate(*a, **k))
    )
    for name in ("federated", "unshared"):
        TUNERS[name](Trainer(people, 0), 2)
    voters = [sum(len(b.voters) for b in each.broadcasts) for each in results]
    assert voters == [2, 0]


def test_the_held_out_rows_change_no_choice(people):
    for rows in people.owners:
        held_out = rows[people.splitter(people.y[rows], ())[2]]
        people.X[held_out] *= -1
    mirrored = run(people, TUNERS["federated"], 3, 0)
    valid, test = run(load(Path("people.npz")), TUNERS["federated"], 3, 0)
    assert mirrored[0] == valid
    assert mirrored[1] != test


def test_a_tuner_reaches_a_peer_where_its_mean_curve_does():
    valid = torch.tensor([[9.0, 6, 2, 1], [9, 4, 4, 3], [9, 5, 3, 2]])
    own, ends = Losses(valid, valid + 1), torch.full((3, 4), 3.0)
    found = reach(own, Losses(ends, ends))
    assert found[:3] == (3, 3, 4)
    assert found.test == pytest.approx((1, 1 / math.sqrt(3)))
    never = reach(own, Losses(ends - 3, ends))
    assert (never.epochs, never.test.mean) == (math.inf, 0)


def test_the_command_prints_and_draws_what_it_measured(people, tmp_path):
    line = "bench campaign --data people.npz --trials 2 --seeds 2"
    line += " --methods optuna,alone,federated"
    found = data(line)["methods"]
    printed = cli(f"{line} --plot losses.png").stdout
    for losses in found.values():
        assert all(
            f"{np.mean(each, 0)[-1]:.4f} ±" in printed for each in losses.values()
        )
    gain = np.subtract(found["federated"]["test"], found["alone"]["test"]).mean(0)[-1]
    assert f"{gain:.4f} ±" in printed.split("federated − alone")[2].splitlines()[0]
    assert (tmp_path / "losses.png").stat().st_size > 10_000


def test_each_file_is_a_campaign(people):
    line = f"bench campaign --data people.npz --data {save_stays()} --methods default"
    lines = cli(f"{line} --seeds 1 --json").stdout.splitlines()
    found = [(each["campaign"], each["sites"]) for each in map(json.loads, lines)]
    assert found == [("activity", 2), ("readmission", 8)]


@pytest.mark.parametrize("peer", ["optuna", "random"])
def test_the_demo_compares_a_real_board_with_a_peer(peer, monkeypatch):
    if peer == "random":
        monkeypatch.setitem(commands._NEEDS, "optuna", ("not_installed", "optuna"))
    monkeypatch.setattr(fb.Board, "__init__", counted(fb.Board.__init__, boards := []))
    found = data("demo --sites 2 --trials 2 --seeds 1")
    assert list(found["methods"]) == [peer, "alone", "federated"]
    assert len(boards) == 2


def counted(function, calls):
    def wrapper(*arguments, **options):
        calls.append(arguments)
        return function(*arguments, **options)

    return wrapper
