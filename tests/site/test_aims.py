"""Conditions, starts, limits and several objectives."""

import numpy as np
import pytest
import torch
from botorch.acquisition.multi_objective import ExpectedHypervolumeImprovement
from botorch.utils.multi_objective.box_decompositions import (
    FastNondominatedPartitioning,
)
from botorch.utils.testing import MockModel, MockPosterior

import fedbotorch as fb
from fedbotorch.acquisition.hypervolume import log_volume_gain
from tests.helpers import LISTED, METHODS, SQUARE, bowl, run
from tests.training import OPTIMISERS, TWO, federation, optimiser_loss


def tuner_of(space=SQUARE, trials=20, **terms):
    return fb.Tuner(federation(space, trials=trials, steps=None, **terms), "oslo")


@pytest.mark.parametrize("method", METHODS)
def test_a_parameter_is_given_exactly_where_its_conditions_hold(method):
    result = run(method, optimiser_loss, OPTIMISERS, sites=3, trials=9)
    settings = [t.params for trials in result.trials.values() for t in trials]
    for params in settings:
        assert ("schedule" in params) == (params["optimizer"] == "sgd")
        assert ("decay" in params) == (params.get("schedule") == "step")
    assert {len(params) for params in settings} == {2, 3, 4}


@pytest.mark.parametrize("method", ["ballots", "shared-gp"])
def test_a_nested_parameter_is_tuned(method):
    result = run(method, optimiser_loss, OPTIMISERS, sites=8, trials=16)
    assert result.best_values[:, -1].median() < 2e-3


def test_settings_that_differ_in_inactive_parameters_are_one_point():
    plain = {"optimizer": "adam", "x": 0.5}
    padded = plain | {"schedule": "step", "decay": 0.9}
    assert OPTIMISERS.encode(padded).equal(OPTIMISERS.encode(plain))
    assert fb.SearchSpace(
        OPTIMISERS.parameters, candidates=[plain, padded]
    ).candidates == [plain]
    agreed = federation(OPTIMISERS)
    assert fb.Federation.from_json(agreed.to_json()).space.needs == OPTIMISERS.needs


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"optimiser": ["sgd"]}, "did you mean 'optimizer'"),
        ({"later": [1]}, "'later', which must come earlier"),
        ({"x": [0.5]}, "'x', which is a Float without a step"),
        ({"optimizer": ["rms"]}, "each value of 'optimizer'"),
        ({"optimizer": ["adam"], "schedule": ["flat"]}, "can never hold"),
    ],
)
def test_a_bad_condition_is_refused_by_name(when, message):
    more = {"new": fb.Float(0, 1, when=when), "later": fb.Choice([1, 2])}
    with pytest.raises(fb.FedBoTorchError, match=message):
        fb.SearchSpace({**OPTIMISERS.parameters, **more})


@pytest.mark.parametrize("method", METHODS)
def test_every_site_tries_the_starts_first(method):
    whole = {"optimizer": "adam", "x": 0.123456789}
    start = [whole, {"decay": 0.25}]
    result = run(method, optimiser_loss, OPTIMISERS, trials=6, start=start)
    for first, second, *later in result.trials.values():
        assert (first.params, second.params["decay"]) == (whole, 0.25)
        assert second.params["schedule"] == "step"
        assert "start" not in {trial.metadata["source"] for trial in later}


@pytest.mark.parametrize(
    ("space", "params", "message"),
    [
        (SQUARE, {"x": 2.0}, r"\['x'\] must be"),
        (SQUARE, {"z": 0.5}, "each key of"),
        (SQUARE, {}, "number of parameters"),
        (LISTED, {"x": 0.1234}, "candidate"),
    ],
)
def test_a_setting_outside_the_space_is_refused(space, params, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        federation(space, start=[params])
    tuner = tuner_of(space)
    with pytest.raises(fb.FedBoTorchError, match=message):
        tuner.enqueue(params)
    assert tuner.status()["enqueued"] == 0


def test_an_enqueued_part_is_stored_and_the_rest_suits_it(tmp_path):
    def valley(params):
        return 10 * (params["x"] - params["y"]) ** 2 + (params["x"] - 0.2) ** 2

    agreed, path = federation(trials=30, steps=None), tmp_path / "oslo.db"
    first = fb.Tuner(agreed, "oslo", storage=path)
    first.optimize(valley, until=20)
    for _ in range(6):
        first.enqueue({"x": 0.8}, repeat=True)
    (second := fb.Tuner(agreed, "oslo", storage=path)).optimize(valley, until=27)
    *enqueued, free = (trial.params for trial in second.trials[20:])
    assert {params["x"] for params in enqueued} == {0.8} != {free["x"]}
    assert min(abs(params["y"] - 0.8) for params in enqueued) < 0.05


def limited(site, params):
    return {"value": bowl(site, params), "size": 100 * params["x"]}


@pytest.mark.parametrize("method", METHODS[:-1])
def test_the_search_and_the_best_trial_keep_to_a_limit(method):
    result = run(method, limited, trials=20, limits={"size": (60, None)})
    assert all(best.metrics["size"] >= 60 for best in result.best.values())
    assert np.median([best.params["x"] for best in result.best.values()]) < 0.68
    assert result.best_values[:, -1].tolist() == [b.value for b in result.best.values()]


def test_if_no_trial_meets_the_limits_there_is_no_best_and_the_status_says_why():
    tuner = tuner_of(trials=6, limits={"size": (None, -1)})
    tuner.optimize(lambda params: limited("oslo", params))
    assert (tuner.best, tuner.front) == (None, [])
    assert "size must be at most -1, and reached" in tuner.status()["why_no_best"]


def test_a_missing_metric_is_refused_and_the_trial_can_be_told_again():
    trial = (tuner := tuner_of(limits={"size": (None, 1)})).ask()
    with pytest.raises(fb.FedBoTorchError, match="no metric 'size'"):
        tuner.tell(trial, {"value": 0.5, "sizes": 1})
    assert tuner.tell(trial, {"value": 0.5, "size": 1}).metrics["size"] == 1


def test_two_objectives_give_a_wide_front_near_the_true_one():
    tuner = tuner_of(trials=25, direction=TWO)
    tuner.optimize(lambda p: {"error": bowl("0", p), "speed": p["x"]})
    x, y = SQUARE.encode([trial.params for trial in tuner.front]).T
    assert len(x) > 10
    assert x.min() < 0.45 < 0.9 < x.max()
    assert (y - 0.6).abs().median() < 0.05
    with pytest.raises(fb.FedBoTorchError, match="no one trial is best"):
        _ = tuner.best


@pytest.mark.filterwarnings("ignore:ExpectedHypervolumeImprovement has known")
@pytest.mark.parametrize("count", [2, 3])
def test_the_expected_volume_is_botorchs(count):
    generator = torch.Generator().manual_seed(count)
    draws = torch.rand(3, 1, 5, count, generator=generator, dtype=torch.float64)
    # None beats another on a sphere, so the reference point is known.
    scores, mean, std = draws[0] / draws[0].norm(dim=-1, keepdim=True), *draws[1:]
    low, high = scores[0].aminmax(dim=0)
    reference = low - 0.15 * (high - low) - 1e-6
    posterior = MockPosterior(mean.transpose(0, 1), std.transpose(0, 1) ** 2)
    expected = ExpectedHypervolumeImprovement(
        MockModel(posterior),
        reference.tolist(),
        FastNondominatedPartitioning(reference, scores[0]),
    )(torch.zeros(5, 1, 1, dtype=torch.float64))
    gain = log_volume_gain(scores, torch.ones(1, 5, dtype=torch.bool))(mean, std)
    assert gain.exp()[0].allclose(expected, rtol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("method", "due"), [("ballots", [0]), ("shared-gp", [2])])
def test_diagnostics_tell_a_site_like_the_others_from_their_opposite(method, due, sign):
    def loss(site, params):
        return (params["x"] - 0.3) ** 2 + 0.001 * params["y"]

    # A ballot says less than an unprotected update.
    result = run(method, loss, sites=40 if method == "ballots" else 12, trials=9)
    tuner = fb.Tuner(result.federation, "0")
    assert not any(tuner.diagnostics().values())
    tuner.optimize(lambda params: sign * loss("0", params), until=8)
    for broadcast in result.broadcasts[:2]:
        tuner.receive(broadcast)
    found = tuner.diagnostics()
    assert min(found["trust"], sign * found["agreement"]) > 0.5
    assert found["importance"]["x"] > 0.8
    assert found["due"] == due
