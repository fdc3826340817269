"""Joining a federation from a BoTorch loop of one's own."""

import math

import pytest
import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.optim import optimize_acqf

import fedbotorch as fb
from tests.helpers import MIXED, SQUARE, bowl, sample_data
from tests.parties import federation, train

SEARCH = {"bounds": SQUARE.bounds, "num_restarts": 2, "raw_samples": 64}


def scores(site, X):
    return X.new_tensor([[-bowl(site, params)] for params in SQUARE.decode(X)])


@pytest.mark.parametrize("method", ["ballots", "shared-prior"])
def test_tensors_give_updates_whose_broadcast_leads_to_the_optimum(method):
    terms = federation(method=method, sites=30, privacy=None)
    X, _ = sample_data(30, 8)
    updates = [
        terms.update(site, 0, x, scores(site, x))
        for site, x in zip(terms.sites, X, strict=True)
    ]
    prior = terms.prior([fb.Server(terms).release(0, updates)])
    corners = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]], dtype=torch.float64)
    Y = scores("0", corners)
    model = fb.models.SharedPriorGP(corners, Y, prior)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        batch, _ = optimize_acqf(qLogExpectedImprovement(model, Y.max()), q=2, **SEARCH)
    assert batch.shape == (2, 2)
    assert scores("0", batch).max() > -0.04


def test_a_loop_that_trains_on_its_public_settings_votes_for_their_best():
    terms = federation(method="ballots", space=MIXED, privacy=None)
    for site in terms.sites:
        settings = terms.public_settings(site)
        Y = torch.tensor([[-bowl(site, params)] for params in settings])
        ballot = terms.update(site, 0, MIXED.encode(settings).float(), Y)
        assert (ballot.settings, ballot.choice) == (settings, Y.argmax())
        assert fb.Tuner(terms, site).seal(ballot) == ballot


def test_the_acquisition_function_is_the_one_that_a_tuner_follows():
    terms = federation(space=MIXED, sites=12, trials=6, privacy=None)
    result = fb.simulate(terms, bowl)
    acquisition = terms.acquisition(result.broadcasts)
    followed = [
        trials[-1].params
        for trials in result.trials.values()
        if trials[-1].metadata["source"] == "federated"
    ]
    others = MIXED.encode(MIXED.decode(sample_data(200, dim=MIXED.dim)[0]))
    values = acquisition(MIXED.encode(followed)[:, None])
    assert values.min() > acquisition(others[:, None]).quantile(0.98)


@pytest.mark.parametrize("method", ["ballots", "shared-prior", "fts", "random"])
def test_a_tuners_model_is_on_the_warped_scale_with_higher_better(method):
    tuner = fb.Tuner(federation(method=method), "oslo")
    with pytest.raises(fb.FedBoTorchError, match="no model until"):
        tuner.model()
    tuner.optimize(train, until=6)
    tuner.ask()
    model = tuner.model()
    X = SQUARE.encode([trial.params for trial in tuner.trials])
    Y = -X.new_tensor([[trial.value] for trial in tuner.trials])
    assert torch.allclose(model.train_X, X)
    assert torch.allclose(model.train_Y, fb.models.warp(Y))
    assert model.train_Y.argmax() == tuner.best.id
    assert model.posterior(X).mean.shape == (6, 1)


def test_an_update_takes_float32_gradients_and_failures():
    X, Y = sample_data(6, dtype=torch.float32)
    Y[0], Y[1] = math.nan, math.inf
    update = federation().update("oslo", 0, X.requires_grad_(), Y)
    assert update.vector.dtype == torch.float64
    assert fb.Server(federation()).submit(update)


X, Y = sample_data(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.update("graz", 0, X, Y), "site must be one of"),
        (lambda f: f.update("oslo", 3, X, Y), "no round 3"),
        (lambda f: f.update("oslo", 0, X[:, :1], Y), "train_X's shape must be n x 2"),
        (lambda f: f.update("oslo", 0, X, Y[:, 0]), "train_Y's shape must be 4 x 1"),
        (lambda f: f.update("oslo", 0, 10 * X, Y), "unit cube"),
        (lambda f: f.update("oslo", 0, math.nan * X, Y), "unit cube"),
        (lambda f: f.update("oslo", 0, X.numpy(), Y), "train_X must be a Tensor"),
        (lambda f: f.acquisition([]), "at least one"),
        (lambda f: federation(method="alone").acquisition([]), "'fts' or 'fts-de'"),
        (
            lambda f: federation(seed=1).acquisition(
                [fb.Server(f).release(0, min_updates=0)]
            ),
            "another federation",
        ),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        call(federation())
