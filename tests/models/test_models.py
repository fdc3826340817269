"""The models against exact GPs, and as BoTorch uses them."""

import math

import pytest
import torch
from botorch.acquisition import LogExpectedImprovement, qLogNoisyExpectedImprovement
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.means import ZeroMean
from scipy.optimize import minimize
from torch.testing import assert_close

import fedbotorch as fb
from fedbotorch.acquisition.improvement import expected_improvement
from fedbotorch.keyed import Draws
from fedbotorch.models import (
    BayesianLinearModel,
    RandomFeatureKernel,
    RandomFeatures,
    SharedPriorGP,
)
from fedbotorch.models.matern import JITTER, hyperprior, likelihood_slope
from tests.helpers import SQUARE, sample_data

FEATURES = RandomFeatures(2, count=30, lengthscale=0.3)
TEST_X = sample_data(5, seed=9)[0]


def slope(X):
    return X[..., 1] - 0.5


def linear(X, Y, noise=0.01):
    return BayesianLinearModel(X, Y, FEATURES, noise=noise)


def local(X, Y):
    return SharedPriorGP(X, Y, None)


def shared(X, Y):
    return SharedPriorGP(X, Y, slope)


each_model = pytest.mark.parametrize("make", [linear, local, shared])
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
each_batch = pytest.mark.parametrize("batch", [(), (3,)])


def moments(model, X=TEST_X, **options):
    posterior = model.posterior(
        X.to(model.train_X) if hasattr(model, "train_X") else X, **options
    )
    return posterior.mean, posterior.distribution.covariance_matrix


def exact_gp(X, Y, kernel, noise):
    return SingleTaskGP(
        X,
        Y,
        torch.full_like(Y, noise),
        covar_module=kernel,
        mean_module=ZeroMean(),
        outcome_transform=None,
    )


def matern(logs):
    kernel = ScaleKernel(MaternKernel(nu=2.5, ard_num_dims=len(logs) - 2)).double()
    kernel.base_kernel.lengthscale, kernel.outputscale = logs[:-2].exp(), logs[-2].exp()
    return kernel


@pytest.mark.filterwarnings("ignore::botorch.exceptions.InputDataWarning")
@each_batch
@pytest.mark.parametrize("count", [1, 12, 80])
def test_the_linear_model_equals_an_exact_gp(batch, count):
    X, Y = sample_data(*batch, count)
    oracle = exact_gp(X, Y, RandomFeatureKernel(FEATURES), 0.01)
    assert_close(moments(linear(X, Y)), moments(oracle))


@pytest.mark.parametrize("count", [0, 12, 80])
def test_weight_samples_have_the_posteriors_moments(count):
    X, Y = sample_data(2, count)
    phi = FEATURES(X)
    covariance = torch.linalg.inv(phi.mT @ phi / 0.1 + torch.eye(30))
    mean = (covariance @ phi.mT @ Y / 0.1)[..., 0]
    samples = linear(X, Y, noise=0.1).sample_weights(20_000, seed=0)
    assert samples.shape == (20_000, 2, 30)
    # Whitened, so that the directions that the data pin down are tested too.
    root = torch.linalg.cholesky(covariance)
    white = torch.linalg.solve(root, (samples - mean).permute(1, 2, 0))
    assert white.mean(-1).abs().max() < 0.03
    assert (white @ white.mT / 20_000 - torch.eye(30)).abs().max() < 0.04


def test_weight_samples_follow_their_seed_or_torchs():
    model = linear(*sample_data(5))
    assert torch.equal(model.sample_weights(seed=1), model.sample_weights(seed=1))
    assert not torch.equal(model.sample_weights(), model.sample_weights())
    torch.manual_seed(3)
    first = model.sample_weights(torch.Size([2, 4]))
    torch.manual_seed(3)
    assert torch.equal(first, model.sample_weights((2, 4)))


def test_float32_copes_with_almost_no_noise():
    X, Y = sample_data(20)
    exact = linear(X, Y, noise=1e-6).posterior(X).mean
    single = linear(X.float(), Y.float(), noise=1e-6).posterior(X.float()).mean
    assert_close(single, exact.float(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("make", [local, shared])
def test_the_local_models_equal_the_textbook_gp(make):
    X, Y = sample_data(15)
    Y = 7 * Y + 100
    model = make(X, Y)
    logs, both = model.hyperparameters, torch.cat([X, TEST_X])
    g = slope(both)[:, None] * (make is shared)
    K = matern(logs)(both).to_dense().detach() + 1 + g @ g.T
    noisy = K[:15, :15] + (logs[-1].exp() + JITTER) * torch.eye(15)
    gain = torch.linalg.solve(noisy, K[:15, 15:]).T
    prior = 1.1 * model.agreement * g
    mean = prior[15:] + gain @ ((Y - Y.mean()) / Y.std() - prior[:15])
    covariance = (K[15:, 15:] - gain @ K[:15, 15:]) * Y.var()
    assert_close(moments(model), (Y.mean() + Y.std() * mean, covariance))


def log_likelihood(logs, X, Y):
    scaled = X / logs[:-2].exp()
    r = math.sqrt(5) * ((scaled[:, None] - scaled).square().sum(-1) + 1e-30).sqrt()
    K = logs[-2].exp() * (1 + r + r**2 / 3) * (-r).exp() + 1
    K = K + (logs[-1].exp() + JITTER) * torch.eye(len(X))
    return torch.distributions.MultivariateNormal(0 * Y[:, 0], K).log_prob(Y[:, 0])


def test_the_likelihoods_gradient_equals_autograds():
    X, Y = sample_data(15, dim=3)
    logs = X.new_tensor([-1, 0, 0.5, 0.3, -4]).requires_grad_()
    (expected,) = torch.autograd.grad(log_likelihood(logs, X, Y), logs)
    assert_close(likelihood_slope(logs.detach(), X, Y, X.new_ones(15, 15))[0], expected)


@pytest.mark.parametrize("count", [5, 20, 60])
def test_the_fit_reaches_the_mode_that_scipy_finds(count):
    X, Y = sample_data(count, dim=3)
    mean, precision = hyperprior(3)

    def loss(logs):
        logs = torch.as_tensor(logs)
        fit = log_likelihood(logs, X, (Y - Y.mean()) / Y.std())
        return ((logs - mean) @ precision @ (logs - mean) / 2 - fit).item()

    assert loss(local(X, Y).hyperparameters) < minimize(loss, mean.numpy()).fun + 0.1


def test_a_fit_in_several_blocks_equals_each_members_own():
    X, Y = sample_data(2, 3, 200)
    fits = shared(X, Y).hyperparameters
    own = [shared(*data).hyperparameters for data in zip(X[1], Y[1], strict=True)]
    assert fits.shape == (2, 3, 4)
    assert_close(fits[1], torch.stack(own), atol=2**-10, rtol=0)
    assert not torch.equal(fits[0], fits[1])


@each_dtype
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("row", [0, 17, 40])
def test_one_number_that_is_not_finite_is_found_anywhere(dtype, bad, row):
    X, Y = (part.to(dtype) for part in sample_data(41))
    Y[row] = bad
    with pytest.raises(fb.FedBoTorchError, match="train_Y must be finite"):
        local(X, Y)


@pytest.mark.parametrize("make", [local, shared])
def test_fast_expected_improvement_equals_botorchs(make):
    X, Y = sample_data(30)
    model = make(X, Y)
    points = sample_data(200, seed=2)[0].requires_grad_()
    best = model.posterior(X).mean.max()
    expected = LogExpectedImprovement(model, best)(points[:, None])
    fast = expected_improvement(model)(points)
    assert expected.min() < -100
    assert_close(fast, expected, rtol=1e-6, atol=1e-6)
    gradients = [torch.autograd.grad(v.sum(), points) for v in (fast, expected)]
    assert_close(*gradients, rtol=1e-5, atol=1e-5)


@each_model
def test_sample_paths_have_the_posteriors_moments(make):
    X, Y = sample_data(8)
    model = make(X.expand(50, -1, -1), Y.expand(50, -1, -1))
    points = torch.cat([TEST_X, X[:1]])
    paths = [model.sample_path(Draws((key,), range(50))) for key in range(80)]
    samples = torch.cat([path(points) for path in paths])
    mean, covariance = (part[0] for part in moments(model, points))
    std = covariance.diag().sqrt()
    assert ((samples.mean(0) - mean[:, 0]) / std).abs().max() < 0.06
    assert ((samples.T.cov() - covariance) / std / std[:, None]).abs().max() < 0.15


@each_model
def test_gradients_of_the_posterior_and_through_conditioning(make):
    model = make(*sample_data(40))

    def conditioned(X):
        return moments(model.condition_on_observations(X[:1], X[:1, :1]), X[1:])

    assert torch.autograd.gradcheck(conditioned, TEST_X[:3].clone().requires_grad_())


@each_model
def test_a_batch_of_models_equals_its_members(make):
    X, Y = sample_data(3, 10)
    members = [moments(make(x, y)) for x, y in zip(X, Y, strict=True)]
    expected = tuple(torch.stack(parts) for parts in zip(*members, strict=True))
    assert_close(moments(make(X, Y)), expected)


@each_model
@each_dtype
@each_batch
def test_conditioning_is_bayes_rule(make, dtype, batch):
    model = make(*sample_data(*batch, 10, dtype=dtype))
    before = moments(model)
    mean, covariance = moments(model, observation_noise=True)
    Y = sample_data(4, *batch, 2, dtype=dtype, seed=3)[1]  # Four fantasies.
    gain = torch.linalg.solve(covariance[..., :2, :2], covariance[..., :2, 2:]).mT
    fantasy = model.condition_on_observations(TEST_X[:2].to(dtype), Y)
    assert fantasy.batch_shape == (4, *batch)
    assert_close(
        moments(fantasy, TEST_X[2:])[0],
        mean[..., 2:, :] + gain @ (Y - mean[..., :2, :]),
        **({"atol": 2e-3, "rtol": 0} if dtype == torch.float32 else {}),
    )
    assert_close(moments(model), before)


@each_dtype
@each_batch
@pytest.mark.parametrize("kind", ["linear", "shared"])
def test_a_state_dict_restores_a_model_that_has_cached_other_factors(
    kind, dtype, batch
):
    X, Y = sample_data(*batch, 10, dtype=dtype)
    if kind == "linear":
        others = RandomFeatures(2, count=30, seed=5)
        source, target = linear(X, Y), BayesianLinearModel(X, Y, others, noise=1.0)
    else:
        source = shared(X, Y)
        target = SharedPriorGP(X, Y, slope, hyperparameters=source.hyperparameters + 1)
    assert not torch.allclose(moments(target)[0], moments(source)[0], atol=1e-3)
    target.load_state_dict(source.state_dict())
    assert_close(moments(target), moments(source))


@each_model
def test_a_model_changes_dtype_after_use(make):
    model = make(*sample_data(10))
    mean = moments(model)[0]
    assert_close(moments(model.float())[0], mean.float(), atol=1e-4, rtol=0)
    assert FEATURES.frequencies.dtype == torch.float64


@each_model
def test_posterior_options(make):
    model = make(*sample_data(10))
    mean, covariance = moments(model)
    noise = torch.full((5, 1), 0.5, dtype=torch.float64)
    assert_close(
        moments(model, observation_noise=noise)[1], covariance + torch.eye(5) / 2
    )
    negate = ScalarizedPosteriorTransform(noise.new_tensor([-1.0]))
    assert_close(moments(model, posterior_transform=negate)[0], -mean)


@pytest.mark.filterwarnings("ignore::linear_operator.utils.warnings.NumericalWarning")
@each_model
@each_dtype
def test_noisy_expected_improvement_finds_the_peak(make, dtype):
    torch.manual_seed(0)
    X, Y = sample_data(40, dtype=dtype)  # More points than features: a low rank.
    acquisition = qLogNoisyExpectedImprovement(make(X, Y), X)
    best, _ = optimize_acqf(
        acquisition, SQUARE.bounds.to(dtype), q=2, num_restarts=2, raw_samples=32
    )
    assert (best - best.new_tensor([0.314, 1])).norm(dim=-1).min() < 0.15


@pytest.mark.filterwarnings("ignore::linear_operator.utils.warnings.NumericalWarning")
@each_model
@each_dtype
def test_noisy_expected_improvement_on_a_batch_equals_its_members(make, dtype):
    torch.manual_seed(0)
    X, Y = sample_data(3, 6, dtype=dtype)
    points = X.new_tensor([[0.3, 1.0], [0.35, 0.9]])

    def value(X, Y, points):
        acquisition = qLogNoisyExpectedImprovement(make(X, Y), X, prune_baseline=False)
        return acquisition(points).exp()

    members = torch.cat([value(x, y, points) for x, y in zip(X, Y, strict=True)])
    batched = value(X, Y, points.expand(4, 3, 2, 2))
    assert_close(batched, members.expand(4, 3), atol=0.03, rtol=0)


X, Y = sample_data(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RandomFeatures(0), "dim"),
        (lambda: RandomFeatures(2, count=0), "count"),
        (lambda: RandomFeatures(2, lengthscale=-1), "lengthscale"),
        (lambda: RandomFeatures(3)(X), "X's shape"),
        (lambda: RandomFeatures(2)(X.long()), "X's dtype"),
        (lambda: RandomFeatureKernel(2), "features"),
        (lambda: linear(X.numpy(), Y), "train_X must be a Tensor"),
        (lambda: linear(X, Y[:, 0]), "train_Y's shape"),
        (lambda: linear(X, Y.float()), "train_Y's dtype"),
        (lambda: linear(X, Y / 0), "train_Y must be finite"),
        (lambda: linear(X[:, :1], Y), "train_X's shape"),
        (lambda: linear(X.expand(2, 4, 2), Y.expand(3, 4, 1)), "train_Y's batch"),
        (lambda: linear(X, Y, noise=0), "noise"),
        (lambda: linear(X, Y).posterior(X.float()), "X's dtype"),
        (lambda: linear(X, Y).posterior(X[0]), "X's shape"),
        (lambda: linear(X, Y).sample_weights(-1), "sample_shape"),
        (lambda: linear(X, Y).condition_on_observations(X, Y, noise=Y), "noise"),
        (lambda: shared(X[:0], Y[:0]), "points in train_X"),
        (lambda: SharedPriorGP(X, Y, 3), "prior"),
        (lambda: SharedPriorGP(X, Y, lambda X: X), "prior"),
        (lambda: SharedPriorGP(X, Y, slope, hyperparameters=X[0]), "hyperparameters"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        call()
