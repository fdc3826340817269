from pathlib import Path

import numpy as np
import pytest
import torch

import fedbotorch as fb
from fedbotorch.bench.campaign import tuners
from fedbotorch.bench.problems.campaign import DEFAULT, EPOCHS, Trainer, load
from tests.cli.commands import cli, data, in_an_empty_folder  # noqa: F401

TUNERS = tuners(fb.Privacy(epsilon=3, delta=1e-5))


@pytest.fixture
def people():
    """Two subjects. The first column is the time."""
    X, y = np.random.default_rng(0).normal(size=(80, 4)), np.arange(80) % 2
    X[:, 0], X[:, 1] = np.arange(80) / 80, X[:, 1] + 2 * y
    np.savez("people", X=X, y=y, subject=np.arange(80) // 40)
    return load(Path("people.npz"))


def test_the_three_sets_follow_each_other_in_time_with_a_gap(people):
    train, valid, test = (X[:, 0] for X, _ in people[1])
    assert min(valid.min() - train.max(), test.min() - valid.max()) > 2.5 / 80


@pytest.mark.parametrize("name", TUNERS)
def test_a_tuner_begins_with_the_default_and_keeps_to_its_epochs(people, name):
    trials = 6 if name == "botorch" else 3
    TUNERS[name](trainer := Trainer(people, 0), trials)
    assert all(spent <= trials * EPOCHS for spent in trainer.epochs.values())
    assert name == "default" or min(trainer.epochs.values()) > (trials - 1) * EPOCHS
    assert trainer.chosen(EPOCHS)[0].valid == [*Trainer(people, 0)("0", DEFAULT)][-1]


def test_the_held_out_rows_change_no_choice(people):
    def chosen(everyone):
        TUNERS["federated"](trainer := Trainer(everyone, 0), 3)
        return torch.tensor(trainer.chosen(3 * EPOCHS))

    flipped = [[train, valid, (X, 1 - y)] for train, valid, (X, y) in people]
    assert (chosen(people) == chosen(flipped)).all(0).tolist() == [True, False, True]


def test_the_command_prints_and_draws_what_it_measured(people, tmp_path):
    line = (
        "bench campaign --data people.npz --methods default,optuna --trials 2 --seeds 2"
    )
    found = data(line)["methods"]["optuna"]
    printed = cli(f"{line} --plot losses.png").stdout
    assert all(f"{np.mean(found[rows], 0)[-1]:.4f} ±" in printed for rows in found)
    assert (tmp_path / "losses.png").stat().st_size > 10_000


def test_the_federation_says_what_its_epsilon_is_for(people, monkeypatch):
    noises, simulate = [], fb.simulate

    def watched(federation, *others, **options):
        noises.append(federation.noise_multiplier)
        return simulate(federation, *others, **options)

    monkeypatch.setattr(fb, "simulate", watched)
    line = "bench campaign --data people.npz --trials 3 --seeds 1 --methods secure"
    assert "ε = 3 for replacing a site's data" in cli(line).stdout
    said = cli(f"{line},federated --neighbours zero").stdout
    assert "The ballots have ε = 3 for replacing a site's data" in said
    assert "The secure sum has ε = 3 only for zeroing" in said
    assert noises[0] == 2 * noises[1] > noises[2] == 0
