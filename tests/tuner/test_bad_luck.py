"""Bad luck costs a trial, and is not learned as fact."""

import shutil
import subprocess
import sys
from contextlib import suppress
from statistics import median

import pytest
import torch

import fedbotorch as fb
from tests.helpers import SQUARE
from tests.integrations.optuna.studies import ask, federation_of, study_of

SEEDS = range(3)


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.6) ** 2


def tuner_of(seed=0, method=None, **options):
    return fb.Tuner(federation_of(trials=30, seed=seed, method=method), "0", **options)


@pytest.mark.parametrize("method", ["ballots", "alone"])
def test_one_failure_rules_out_no_region(method):
    def best(seed):
        tuner, has_failed = tuner_of(seed, method), False
        while tuner.remaining:
            loss = bowl((trial := tuner.ask()).params)
            fails = loss < 0.0025 and not has_failed
            has_failed |= fails
            tuner.tell(trial, None if fails else loss)
        return tuner.best.value

    assert median(map(best, SEEDS)) < 1e-5


def test_an_interrupted_study_loses_one_trial():
    def best(seed):
        study, interruptions = study_of(federation_of(seed=seed)), [KeyboardInterrupt]

        def objective(trial):
            if (loss := bowl(ask(trial))) < 0.01 and trial.number > 2 and interruptions:
                raise interruptions.pop()
            return loss

        while len(study.trials) < 26:
            with suppress(KeyboardInterrupt):
                study.optimize(objective, n_trials=26 - len(study.trials))
        return study.best_value

    assert median(map(best, SEEDS)) < 1e-5


@pytest.mark.parametrize("method", ["ballots", "shared-gp", "alone", "alone-ts"])
def test_parallel_asks_spread_out(method):
    (tuner := tuner_of(method=method)).optimize(bowl, until=10)
    X = SQUARE.encode([tuner.ask().params for _ in range(20)])
    assert torch.pdist(X).min() > 0.02


@pytest.mark.parametrize("finished", [0, 12])
def test_repeated_abandoning_moves_on_and_uses_no_budget(tmp_path, finished):
    (tuner := tuner_of(storage=tmp_path / "a.db")).optimize(bowl, until=finished)
    settings = []
    for _ in range(5):
        settings.append((trial := tuner.ask()).params)
        tuner.abandon(trial)
    X = SQUARE.encode(settings)
    assert X[0].equal(X[1])
    assert torch.pdist(X[::2]).min() > 0.02
    assert tuner.remaining == 30 - finished
    tuner_of(storage=tmp_path / "a.db").optimize(bowl)
    assert tuner.best.value < 1e-4


def test_a_live_trial_stays_its_own_when_its_process_copies_the_folder(tmp_path):
    (folder := tmp_path / "site").mkdir()
    trial = (tuner := tuner_of(storage=folder / "a.db")).ask()
    shutil.copytree(folder, tmp_path / "backup")
    program = (
        "import sys, pathlib; from fedbotorch.tuner.workers import Workers;"
        "print(len(Workers(pathlib.Path(sys.argv[1])).alive()))"
    )
    assert (
        subprocess.check_output(
            [sys.executable, "-c", program, folder / "a.db"], text=True
        )
        == "1\n"
    )
    assert tuner.tell(trial, 0.5).value == 0.5
