"""An objective that is broken stops the run. One that fails at times does not."""

import gc
import itertools
import random
import weakref

import pytest

import fedbotorch as fb
from tests import training
from tests.helpers import SQUARE
from tests.parties import train


def federation(trials=250, method="random", **terms):
    return fb.Federation(SQUARE, 1, trials, privacy=None, method=method, **terms)


def working_for(successes):
    calls = itertools.count()

    def objective(params):
        if (call := next(calls)) >= successes:
            raise OSError(f"no file for call {call}")
        return train(params)

    return objective


@pytest.mark.parametrize("until", [1, 3, None])
@pytest.mark.parametrize("method", ["ballots", "shared-gp"])
def test_one_that_never_works_is_named_before_an_update_is_due(method, until):
    tuner = fb.Tuner(federation(12, method), "0")
    with pytest.raises(fb.FedBoTorchError, match="first OSError: no file") as stop:
        tuner.optimize(working_for(0), until=until)
    assert stop.value.__cause__.args == ("no file for call 0",)
    assert (tuner.trials, tuner.remaining) == ([], 12)
    with pytest.raises(fb.FedBoTorchError, match="has finished 0"):
        tuner.update(0)
    tuner.optimize(train, until=3)
    if method == "ballots":
        assert (ballot := tuner.update(0)).settings[ballot.choice] == tuner.best.params
    else:
        assert tuner.update(0).vector.norm() == pytest.approx(1)


@pytest.mark.parametrize("successes", [1, 3, 40])
def test_one_that_breaks_later_stops_soon_and_costs_no_budget(successes):
    tuner = fb.Tuner(federation(), "0")
    with pytest.raises(fb.FedBoTorchError, match=f"for call {successes}") as stop:
        tuner.optimize(working_for(successes))
    assert len(stop.value.result) <= successes + 10
    assert (len(tuner.trials), tuner.remaining) == (successes, 250 - successes)


def test_one_that_breaks_later_stops_a_simulation_too():
    objective = working_for(1)
    with pytest.raises(fb.FedBoTorchError, match="for call 1") as stop:
        fb.simulate(federation(), lambda site, params: objective(params))
    assert len(stop.value.result.trials["0"]) <= 11


def test_restarts_do_not_hide_a_run_of_failures(tmp_path):
    def restart(until):
        tuner = fb.Tuner(federation(), "0", storage=tmp_path / "a.db")
        tuner.optimize(objective, until=until)

    objective = working_for(4)
    restart(5)
    with pytest.raises(fb.FedBoTorchError, match="for call 4"):
        restart(6)


def test_one_that_always_breaks_after_its_first_step_is_named():
    def objective(params):
        yield train(params)
        raise KeyError("val_loss")

    tuner = fb.Tuner(training.federation(trials=30), "oslo")
    with pytest.raises(fb.FedBoTorchError, match="KeyError: 'val_loss'"):
        tuner.optimize(objective)


@pytest.mark.parametrize("seed", range(10))
def test_one_that_raises_in_a_third_of_its_trials_runs_to_the_end(seed):
    draw = random.Random(seed).random
    tuner = fb.Tuner(federation(60), "0")
    tuner.optimize(lambda params: 1 / (draw() > 1 / 3))
    assert len(tuner.trials) == 60


def test_a_failed_trials_model_is_freed():
    class Model:
        pass

    models = []

    def objective(params):
        if any(model() for model in models):
            gc.collect()
        assert not any(model() for model in models)
        models.append(weakref.ref(model := Model()))  # noqa: F841
        return 1 / (len(models) - 2)

    (tuner := fb.Tuner(federation(4), "0")).optimize(objective)
    assert [trial.value for trial in tuner.trials] == [-1, None, 1, 0.5]


@pytest.mark.parametrize("setting", [{"x": 0.25, "y": 0.75}, {"x": 0.25}])
def test_an_enqueued_setting_outlives_an_abandoned_trial(setting):
    tuner = fb.Tuner(federation(12, "ballots"), "0")
    tuner.enqueue(setting)
    tuner.enqueue({"x": 0.5})
    tuner.abandon(first := tuner.ask())
    assert [tuner.ask().params["x"] for _ in range(2)] == [0.25, 0.5]
    assert tuner.pending[0].params == first.params


def test_an_enqueued_setting_outlives_a_broken_objective():
    tuner = fb.Tuner(federation(12), "0")
    tuner.enqueue({"x": 0.25})
    with pytest.raises(fb.FedBoTorchError):
        tuner.optimize(working_for(0))
    tuner.optimize(train)
    assert [trial.params["x"] for trial in tuner.trials].count(0.25) == 1
