"""A method written outside the library."""

import math

import pytest
import torch

import fedbotorch as fb
from fedbotorch.sharing import registry
from tests.helpers import LISTED, MIXED, PRIVACY, bowl, run, tried


class FollowTheCrowd(fb.Method):
    """Each site sends its best point, and then tries the mean of them all."""

    sample_rate = 0.5

    def schedule(self, initial, trials):
        return (initial,)

    def broadcast_shape(self, domain):
        return 1, domain.dim

    def summarise(self, sites, round_):
        return sites.X[torch.arange(len(sites)), sites.Y.argmax(-1)] - 0.5

    def suggest(self, sites, broadcasts):
        return (broadcasts[-1].vectors + 0.5).expand(len(sites), -1)


def variant(**overrides):
    return type("Variant", (FollowTheCrowd,), overrides)()


def test_it_runs_by_name_through_the_accounted_mechanism(monkeypatch):
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    fb.register_method("crowd", FollowTheCrowd())
    result = run("crowd", sites=300, trials=6, privacy=PRIVACY)
    assert result.values[:, -1].mean() < result.best_values[:, -2].mean() / 5
    assert result.epsilon == fb.privacy.epsilon(1, 0.5, 1, 1e-5)


def test_the_server_clips_whatever_it_sends():
    loud = variant(summarise=lambda _, sites, __: torch.full((len(sites), 2), 1e9))
    result = run(loud, sites=200, trials=6, privacy=PRIVACY)
    assert result.clipped == [1]
    assert result.broadcasts[0].vectors.norm().item() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("space", [MIXED, LISTED])
def test_its_history_holds_the_points_that_were_really_tried(space):
    seen = []

    def suggest(self, sites, broadcasts):
        seen.append(sites.X)
        return torch.full((len(sites), space.dim), 0.4321)

    result = run(variant(suggest=suggest), space=space, sites=1, trials=7)
    assert torch.allclose(seen[-1][0], space.encode(tried(result)["0"][:6]))


def test_it_can_use_the_librarys_model_and_search():
    class Greedy(fb.Method):
        def suggest(self, sites, broadcasts):
            model = self.model(sites)
            return self.maximize(sites, lambda X: model.posterior(X).mean[..., 0])

    result = run(Greedy(), sites=6, trials=15, privacy=PRIVACY)
    assert result.best_values[:, -1].mean() < result.best_values[:, 4].mean() / 3
    assert (result.epsilon, result.broadcasts) == (0, [])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"suggest": lambda *_: torch.zeros(2)},
            "suggestions must be a tensor of shape",
        ),
        (
            {"suggest": lambda *_: torch.full((4, 2), math.nan)},
            "suggestions must be finite",
        ),
        ({"summarise": lambda *_: torch.zeros(2)}, "updates"),
        ({"aggregation": lambda *_: (torch.ones(1, 3), 1)}, "weights"),
        ({"aggregation": lambda *_: (torch.zeros(1, 4), 1)}, "weights"),
        ({"aggregation": lambda *_: (torch.ones(1, 4), math.inf)}, "clip norm"),
        ({"sample_rate": 2}, "sample_rate"),
        ({"schedule": lambda *_: (0,)}, "schedule"),
        ({"broadcast_shape": fb.Method.broadcast_shape}, "must define broadcast_shape"),
    ],
)
def test_its_mistakes_are_named(overrides, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        run(variant(**overrides), privacy=PRIVACY)


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("alone", FollowTheCrowd(), "built-in"),
        ("a,b", FollowTheCrowd(), "name"),
        ("crowd", FollowTheCrowd, "method must be a Sharing"),
    ],
)
def test_a_wrong_registration_is_refused(name, method, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        fb.register_method(name, method)


class MeanOfTheBest(fb.Sharing):
    def broadcast_shape(self, domain):
        return 1, domain.dim

    def summarise(self, sites, round_):
        return FollowTheCrowd().summarise(sites, round_)

    def prior(self, campaign, broadcasts):
        return lambda X: -4 * (X - 0.5 - broadcasts[-1].vectors[0]).norm(dim=-1)


@pytest.mark.parametrize("optimizer", [None, fb.GPOptimizer(guided=True)])
def test_a_prior_of_ones_own_guides_any_optimizer(optimizer):
    terms = {"sites": 200, "trials": 4, "initial": 3, "privacy": PRIVACY}
    shared, alone = (
        run(method, options={"optimizer": optimizer}, **terms)
        for method in (MeanOfTheBest(), "alone")
    )
    assert shared.values[:, -1].mean() < 0.6 * alone.values[:, -1].mean()
    assert shared.epsilon == fb.privacy.epsilon(1, 1, 1, 1e-5)


def test_a_prior_of_ones_own_blends_with_an_earlier_one():
    result = run(MeanOfTheBest(), trials=6)
    prior = result.federation.prior(result.broadcasts)
    tuner = fb.Tuner(result.federation, "0", prior=prior)
    tuner.receive(result.broadcasts[0])
    tuner.optimize(lambda params: bowl("0", params))
    X = tuner.model().train_X
    assert torch.allclose(tuner.model().prior(X), prior(X))
    assert (tuner.diagnostics()["trust"], tuner.diagnostics()["agreement"] > 0) == (
        None,
        True,
    )


def test_a_suggest_that_would_never_be_called_is_refused():
    method = type("Mine", (fb.SharedGP,), {"suggest": FollowTheCrowd.suggest})()
    with pytest.raises(fb.FedBoTorchError, match=r"Move it to an fb\.Optimizer"):
        run(method)
