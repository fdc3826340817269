import math

import numpy as np
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.special import eval_legendre
from sklearn.linear_model import Ridge
from torch.testing import assert_close

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.models import SharedPriorGP
from fedbotorch.sharing.shared_prior.basis import Basis, summary
from tests.helpers import LISTED, MIXED, SQUARE, bowl, run, sample_data

BUDGET = fb.Privacy(epsilon=3, delta=1e-5)
POINTS = sample_data(4000, seed=5)[0]


def basis_of(**parameters):
    return Basis(fb.SearchSpace(parameters).domain)


def test_the_basis_is_the_documented_one_in_a_fixed_order():
    basis = Basis(SQUARE.domain)
    u = 2 * POINTS.numpy() - 1

    def effect(column, k):
        return math.sqrt(2 * k + 1) * eval_legendre(k, u[:, column])

    s = {k: 0.78 ** (k * (k + 1) / 2 - 1) for k in range(1, 7)}
    terms = [(effect(j, k), s[k]) for j in (0, 1) for k in s]
    terms += [(effect(0, a) * effect(1, b), 0.25 * s[a] * s[b]) for a in s for b in s]
    values, variances = zip(*(term for term in terms if term[1] > 1e-3), strict=True)
    assert_close(basis(POINTS).numpy(), np.stack(values, -1), atol=0.01, rtol=0)
    assert_close(basis.variances.numpy(), np.array(variances) / sum(variances))


@pytest.mark.parametrize("space", [SQUARE, MIXED, LISTED])
def test_the_basis_is_centred_over_the_space(space):
    settings = space.candidates or space.decode(keyed.uniform((0,), 5000, space.dim))
    assert Basis(space.domain)(space.encode(settings)).mean(0).abs().max() < 0.06


@pytest.mark.parametrize("options", [2, 5, 200])
def test_a_choice_gets_no_order(options):
    basis = basis_of(c=fb.Choice(range(options)))
    design = basis(torch.eye(options, dtype=torch.float64)) * basis.variances.sqrt()
    assert_close(
        design @ design.T, (options * torch.eye(options).double() - 1) / (options - 1)
    )


@pytest.mark.parametrize("dim", [6, 30, 100])
def test_a_large_space_keeps_few_functions_and_treats_its_parameters_alike(dim):
    basis = basis_of(**{f"x{i}": fb.Float(0, 1) for i in range(dim)})
    assert dim <= len(basis.variances) <= max(64, 3 * dim)
    X = sample_data(5, dim=dim)[0]
    plain, turned = (basis(x) * basis.variances.sqrt() for x in (X, X.roll(1, -1)))
    assert_close(plain @ plain.T, turned @ turned.T, atol=0.01, rtol=0)


def test_a_summary_is_a_unit_ridge_fit_of_the_tilted_scores():
    basis, (X, Y) = Basis(SQUARE.domain), sample_data(9)
    scores = fb.models.warp(Y)[:, 0]
    targets = (1.5 * (scores - scores.mean()) / scores.std()).exp()
    design = basis(X) * basis.variances.sqrt()
    ridge = Ridge(alpha=2, fit_intercept=False).fit(
        design.numpy(), (targets - targets.mean()).numpy()
    )
    expected = torch.tensor(ridge.coef_ / np.linalg.norm(ridge.coef_))
    assert_close(summary(basis, X, Y[:, 0]), expected)
    assert_close(summary(basis, X, 1e9 * Y[:, 0] - 7), expected)
    assert not summary(basis, X, 0 * Y[:, 0]).any()
    assert not summary(basis, X[:1], Y[:1, 0]).any()
    assert not summary(basis, X, math.nan * Y[:, 0]).any()


def test_the_server_releases_the_mean_with_the_calibrated_noise():
    plain = run("shared-prior", sites=10, trials=6).broadcasts[0].vectors
    privacy = fb.Privacy(noise_multiplier=2, delta=1e-5)
    runs = [
        run(
            "shared-prior",
            sites=10,
            trials=5,
            schedule=[5],
            privacy=privacy,
            options={"seed": s},
        )
        for s in range(40)
    ]
    noise = torch.cat([result.broadcasts[0].vectors for result in runs]) - plain
    assert noise.std().item() == pytest.approx(2 / 10, rel=0.07)
    assert noise.mean(0).abs().max() < 0.12
    assert runs[0].clipped == [0]
    assert runs[0].epsilon == fb.privacy.epsilon(2 / 2, 1, 1, 1e-5)


@pytest.fixture(scope="module")
def related():
    return run("shared-prior", sites=60, trials=10, privacy=BUDGET)


def test_related_sites_give_a_trusted_prior_that_peaks_at_their_optimum(related):
    prior = related.federation.prior(related.broadcasts)
    values = prior(POINTS)
    assert prior.trust > 0.99
    assert (values.mean().item(), values.std().item()) == pytest.approx(
        (0, 1), abs=0.05
    )
    assert POINTS[values.argmax()].tolist() == pytest.approx([0.3, 0.6], abs=0.1)


def test_a_wild_fit_stays_bounded_on_the_faces_of_a_continuous_space():
    space = fb.SearchSpace({name: fb.Float(0, 1) for name in "abcdef"})
    federation = fb.Federation(space, 1000, 10, privacy=None, method="shared-prior")
    X = (1.5 * sample_data(4000, dim=6)[0] - 0.25).clamp(0, 1)
    for seed in range(5):
        vectors = keyed.normal((seed,), *federation.round(0).shape) / 10
        values = federation.prior([fb.Broadcast(round=0, vectors=vectors)])(X)
        assert 2 < values.max() < 10


def test_the_prior_shortens_the_lengthscales_of_the_parameters_that_matter():
    space = fb.SearchSpace({name: fb.Float(0, 1) for name in "xyz"})
    result = run("shared-prior", lambda _, p: (p["y"] - 0.4) ** 2, space, 60, 6)
    prior = result.federation.prior(result.broadcasts)
    x, y, z = prior.lengthscale_shifts.tolist()
    assert y < -0.3 < 0 < min(x, z)
    # One trial says nothing of lengthscales, so the fit is the expectation.
    X, Y = sample_data(1, dim=3)
    shared, alone = (SharedPriorGP(X, Y, p).hyperparameters for p in (prior, None))
    assert_close((shared - alone)[:3], prior.lengthscale_shifts, atol=2e-3, rtol=0)


def test_a_site_whose_data_contradict_the_prior_drops_it():
    X, _ = sample_data(8)
    Y = torch.stack([X[:, :1], -X[:, :1]])
    model = SharedPriorGP(X, Y, lambda X: 3 * (X[..., 0] - 0.5))
    assert model.agreement[:, 0].tolist() == pytest.approx([1, 0], abs=0.01)
    ends = model.posterior(X.new_tensor([[0, 0.5], [1, 0.5]])).mean[..., 0]
    assert ends.diff()[:, 0].sign().tolist() == [1, -1]


def test_the_prior_takes_broadcasts_in_any_order_twice_or_not_at_all(related):
    prior, (a, b, c) = related.federation.prior, related.broadcasts
    assert_close(prior([c, a, b, a])(POINTS), prior([a, b, c])(POINTS))
    assert not prior([])(POINTS).any()
    assert prior([]).trust == 0


def test_the_prior_is_a_mean_for_a_users_own_gp(related):
    prior = related.federation.prior(related.broadcasts)
    assert torch.autograd.gradcheck(prior, POINTS[:3].clone().requires_grad_())
    assert prior(POINTS.float()).dtype == torch.float32
    X = POINTS[:4]
    Y = X.new_tensor([[-bowl("0", params)] for params in SQUARE.decode(X)])
    model = SingleTaskGP(X, Y, mean_module=prior)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    best = POINTS[model.posterior(POINTS[:500, None]).mean.argmax()]
    assert best.tolist() == pytest.approx([0.3, 0.6], abs=0.15)


def test_thompson_sampling_is_an_option():
    result = run(fb.SharedPrior(acquisition="ts"), sites=20, trials=15)
    assert result.trials != run("shared-prior", sites=20, trials=15).trials
    assert result.best_values[:, -1].median() < 2e-3


def test_foreign_broadcasts_are_refused(related):
    other = run("fts", trials=6)
    with pytest.raises(fb.FedBoTorchError, match="another federation"):
        related.federation.prior(other.broadcasts)
    with pytest.raises(fb.FedBoTorchError, match="'shared-prior'"):
        other.federation.prior(other.broadcasts)
