import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fedbotorch as fb
from tests.helpers import LISTED, METHODS, MODEL_BASED, bowl, private, run, tried

each_method = pytest.mark.parametrize("method", METHODS)
each_model = pytest.mark.parametrize("method", MODEL_BASED)


def replacing(numbers, score):
    """`bowl`, except that each site's trials with these numbers give `score()`."""
    counters = {}

    def objective(site, params):
        number = next(counters.setdefault(site, itertools.count()))
        return score() if number in numbers else bowl(site, params)

    return objective


# A method sees every kind of failure as NaN.
@pytest.mark.parametrize(
    ("method", "score", "reason"),
    [
        *((method, lambda: math.nan, "returned nan") for method in METHODS),
        (None, lambda: -math.inf, "returned -inf"),
        (None, lambda: None, "returned None"),
        (None, lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (None, lambda: "0.3", "one number, not '0.3'"),
        (None, lambda: torch.ones(2), "one number"),
    ],
)
def test_a_failed_trial_is_kept_and_the_run_goes_on(method, score, reason):
    result = run(
        method,
        replacing({0, 6}, score),
        sites=2,
        trials=8,
        privacy=private(method or "ballots"),
    )
    trial = result.trials["1"][6]
    assert (trial.state, trial.value) == ("failed", None)
    assert reason in trial.reason
    assert result.values.isnan().nonzero()[:, 1].tolist() == [0, 6, 0, 6]
    assert result.best_values.isnan().sum() == 2
    assert result.best["1"].state == "complete"


@pytest.mark.parametrize("threads", [False, True])
def test_a_site_whose_initial_trials_all_raise_stops_the_run_and_loses_nothing(threads):
    numbers = itertools.count()

    def objective(site, params):
        if site == "2":
            raise KeyError(f"attempt {next(numbers)}")
        return 1.0

    with (
        ThreadPoolExecutor(2) as pool,
        pytest.raises(fb.FedBoTorchError, match=r"site '2'.*attempt 0") as caught,
    ):
        run("alone", objective, options={"executor": pool if threads else None})
    assert caught.value.__cause__.args == ("attempt 0",)
    assert caught.value.result.values[0, :5].tolist() == [1.0] * 5


def test_one_initial_trial_that_does_not_raise_is_enough():
    result = run("alone", replacing({0, 1, 3, 4, 5}, lambda: 1 / 0))
    assert result.values.isnan().sum(-1).tolist() == [5] * 4


def test_an_interrupt_is_not_a_failed_trial():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("random", replacing({6}, interrupt))


@each_method
@pytest.mark.parametrize("score", [0.0, 7.3, None])
def test_scores_that_say_nothing_still_give_new_points_and_valid_updates(method, score):
    result = run(method, lambda *_: score, sites=2, trials=9, initial=1)
    assert all(
        len(set(map(repr, settings))) == 9 for settings in tried(result).values()
    )
    assert all(broadcast.vectors.isfinite().all() for broadcast in result.broadcasts)
    assert (result.best["0"] is None) == (score is None)


@each_model
def test_later_trials_avoid_a_region_that_always_fails(method):
    space = fb.SearchSpace({"lr": fb.Float(1e-4, 100, log=True), "y": fb.Float(0, 1)})

    def objective(site, params):
        loss = math.log10(params["lr"] / 0.02) ** 2 + params["y"]
        return math.nan if params["lr"] > 0.1 else loss

    result = run(method, objective, space, sites=12, trials=25)
    assert result.values[:, : result.federation.initial].isnan().double().mean() > 0.4
    # Once it has converged, the ballots' optimizer explores more than the others.
    most = 0.25 if method == "ballots" else 0.15
    assert result.values[:, 12:].isnan().double().mean() < most


@each_model
def test_an_outlier_or_a_tiny_scale_costs_little(method):
    def progress(objective, sites=16, trials=22):
        result = run(method, objective, sites=sites, trials=trials)
        return result.best_values[:, -1].median()

    tiny = progress(lambda *job: 1e-9 * bowl(*job), 3, 10)
    assert tiny / 1e-9 == pytest.approx(progress(bowl, 3, 10))
    # Random search reaches about 1e-2.
    assert progress(bowl) < 5e-4
    assert progress(replacing({1}, lambda: 1e9)) < 1e-3


@pytest.mark.parametrize(
    "score",
    [
        torch.tensor(0.5),
        torch.tensor([[0.5]], requires_grad=True),
        np.float32(0.5),
        np.array([0.5]),
    ],
)
def test_tensors_and_numpy_scalars_are_scores(score):
    value = run("random", lambda *_: score, trials=1).best["0"].value
    assert (type(value), value) == (float, 0.5)


@each_method
def test_a_small_grid_is_exhausted_before_any_repeat(method):
    space = fb.SearchSpace({"x": fb.Int(0, 2), "y": fb.Int(0, 2)})
    for settings in tried(run(method, space=space)).values():
        assert len(set(map(repr, settings[:9]))) == 9


@each_method
def test_a_large_grid_and_a_list_give_no_point_twice(method):
    grid = fb.SearchSpace({"x": fb.Int(0, 50), "y": fb.Int(0, 50)})
    for space in (grid, LISTED):
        for settings in tried(run(method, space=space, sites=2, trials=25)).values():
            assert len(set(map(repr, settings))) == 25
    assert all(params in LISTED.candidates for params in settings)


@each_model
@pytest.mark.parametrize(
    ("direction", "bound"), [("minimize", 1e-3), ("maximize", 0.1)]
)
def test_an_optimum_on_the_bound_is_hit_exactly(method, direction, bound):
    space = fb.SearchSpace({"lr": fb.Float(1e-3, 0.1, log=True)})
    result = run(method, lambda _, p: p["lr"], space, trials=14, direction=direction)
    assert result.values.min() >= 1e-3
    assert result.values.max() <= 0.1
    assert result.best_values[:, -1].tolist() == [bound] * 4


@each_method
@pytest.mark.parametrize("alone", [False, True])
def test_parameters_arrive_as_plain_values_that_the_objective_may_change(method, alone):
    parameters = {"one": fb.Choice(["only"])}
    if not alone:
        parameters |= {"n": fb.Int(1, 5000), "flag": fb.Choice([None, True, False])}
    result = run(method, lambda _, p: len(p.pop("one")), fb.SearchSpace(parameters))
    for params in tried(result)["0"]:
        assert params["one"] == "only"
        assert alone or type(params["n"]) is int
        assert alone or type(params["flag"]) in (bool, type(None))
