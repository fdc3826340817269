"""A site's steps with pending trials and an earlier prior."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import fedbotorch as fb
from fedbotorch.acquisition import improvement
from fedbotorch.methods.sites import Sites
from fedbotorch.methods.steps import current_model, next_points
from tests.helpers import LISTED, METHODS, MIXED, SQUARE, run, sample_data


def site_of(federation, X, Y, **others):
    return Sites(
        campaign=federation.plan.campaign,
        names=["0"],
        numbers=torch.tensor([0]),
        X=X[None],
        Y=Y[None],
        caches=[{}],
        **others,
    )


@pytest.mark.parametrize("finished", [0, 7])
@pytest.mark.parametrize("space", [MIXED, LISTED])
@pytest.mark.parametrize("method", METHODS)
def test_no_pending_point_is_suggested_again(method, space, finished):
    result = run(method, space=space, sites=2, trials=7)
    X = space.encode([trial.params for trial in result.trials["0"]])
    site = site_of(result.federation, X[:finished], -result.values[0, :finished])
    points = X[None, :0]
    for _ in range(7 if finished == 0 else 3):
        waiting = replace(site, pending=points)
        x, _ = next_points(result.federation.method, waiting, result.broadcasts)
        points = torch.cat([points, x[None]], 1)
    assert len(points[0].unique(dim=0)) == points.shape[1]


def test_a_pending_point_keeps_the_mean_and_removes_the_doubt_there():
    federation = fb.Federation(SQUARE, 1, 9, privacy=None, method="alone")
    (X, Y), pending = sample_data(6), torch.tensor([[[0.9, 0.1]]]).double()
    site = site_of(federation, X, Y[:, 0])
    before, after = (
        fb.Method.model(each).posterior(pending)
        for each in (site, replace(site, pending=pending))
    )
    assert_close(after.mean, before.mean)
    assert after.variance < before.variance / 10


def test_an_earlier_prior_is_used_alone_and_then_beside_the_new_one():
    old, new = (run("shared-prior", sites=30, trials=6, seed=s) for s in (0, 1))
    earlier, later = (r.federation.prior(r.broadcasts) for r in (old, new))
    X, Y = sample_data(6)
    site = site_of(new.federation, X, Y[:, 0], prior=earlier)
    alone, both = (
        current_model(new.federation.method, site, heard).prior(X)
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
    # The formula of docs/methods.md.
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
