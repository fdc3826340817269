"""The built-in optimizer with pending trials, an earlier prior and corners."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import fedbotorch as fb
from fedbotorch.acquisition import improvement
from fedbotorch.site import SiteEngine
from fedbotorch.trials import History, Measurement
from tests.helpers import LISTED, METHODS, MIXED, SQUARE, run, sample_data


def history_of(X, Y):
    history = History("0", 1, 0)
    for number, (x, y) in enumerate(zip(X.tolist(), Y.tolist(), strict=True)):
        history.finish(number, x, Measurement((y,)))
    return history


def by_round(broadcasts):
    return {each.round: each for each in broadcasts}


@pytest.mark.parametrize("finished", [0, 7])
@pytest.mark.parametrize("space", [MIXED, LISTED])
@pytest.mark.parametrize("method", METHODS)
def test_no_pending_point_is_suggested_again(method, space, finished):
    result = run(method, space=space, sites=2, trials=7)
    X = space.encode([trial.params for trial in result.trials["0"]])
    history, points = history_of(X[:finished], -result.values[0, :finished]), []
    for _ in range(7 if finished == 0 else 3):
        engine = SiteEngine(result.federation)
        (trial,) = engine.suggest([history], by_round(result.broadcasts))
        history.start(trial.id, trial.x)
        points.append(tuple(trial.x))
    assert len(set(points)) == len(points)


def test_a_pending_point_keeps_the_mean_and_removes_the_variance_there():
    federation = fb.Federation(SQUARE, 1, 9, privacy=None, method="alone")
    (X, Y), pending = sample_data(6), torch.tensor([[[0.9, 0.1]]]).double()
    site = federation.batch(["0"], X=X[None], Y=Y.T, caches=[{}])
    before, after = (
        fb.GPOptimizer().surrogate(each).posterior(pending)
        for each in (site, replace(site, pending=pending))
    )
    assert_close(after.mean, before.mean)
    assert after.variance < before.variance / 10


def test_an_earlier_prior_is_used_alone_and_then_beside_the_new_one():
    old, new = (run("shared-prior", sites=30, trials=6, seed=s) for s in (0, 1))
    earlier, later = (r.federation.prior(r.broadcasts) for r in (old, new))
    X, Y = sample_data(6)
    engine = SiteEngine(new.federation, earlier)
    alone, both = (
        engine.model(history_of(X, Y[:, 0]), by_round(heard)).prior(X)
        for heard in ([], new.broadcasts)
    )
    assert_close(alone, earlier(X))
    assert_close(both, (earlier(X) + later(X)) / (earlier.trust + later.trust))


def test_only_numbers_beyond_two_pay_for_lying_near_their_bounds():
    numbers = {name: fb.Float(0, 1) for name in "abcde"}
    space = fb.SearchSpace(numbers | {"on": fb.Int(0, 1), "c2": fb.Choice([1, 2])})
    settings = space.decode(sample_data(300, dim=space.dim)[0])
    X = space.encode(settings)
    surface = improvement.away_from_corners(lambda X: X[..., 0], space.domain)
    costs = [
        0.4 * max(0, sum((2 * p[n] - 1) ** 2 for n in numbers) - 2) for p in settings
    ]
    assert 50 < costs.count(0) < 250
    assert (X[:, 0] - surface(X)).tolist() == pytest.approx(costs)


def test_the_discount_keeps_early_trials_out_of_the_corners(monkeypatch):
    space = fb.SearchSpace({name: fb.Float(0, 1) for name in "abcdef"})

    def loss(site, params):
        return sum((value - 0.4) ** 2 for value in params.values())

    def share_in_corners():
        result = run("alone", loss, space, sites=12, trials=10)
        X = space.encode([t.params for own in result.trials.values() for t in own[5:]])
        return ((2 * X - 1).square().sum(-1) > 3).double().mean()

    discounted = share_in_corners()
    monkeypatch.setattr(improvement, "_CORNER_COST", 0.0)
    assert discounted < share_in_corners() / 2


def test_an_optimum_in_a_corner_of_six_parameters_is_still_reached():
    space = fb.SearchSpace({name: fb.Float(0, 1) for name in "abcdef"})
    result = run("alone", lambda _, p: sum(p.values()), space, sites=6, trials=30)
    assert result.best_values[:, -1].median() < 0.05
