"""The models under BoTorch's own tools, against `SingleTaskGP`."""

import pytest
import torch
from botorch.acquisition import qKnowledgeGradient, qNegIntegratedPosteriorVariance
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.exceptions import InputDataWarning
from botorch.models import ModelList, SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.sampling.pathwise import draw_matheron_paths
from gpytorch.kernels import ConstantKernel, MaternKernel
from gpytorch.means import ZeroMean

import fedbotorch as fb
from tests.helpers import SQUARE, run, sample_data

X, Y = sample_data(8)
Y = (Y - Y.mean()) / Y.std()
POINTS = sample_data(4, seed=1)[0]
FEATURES = fb.models.RandomFeatures(2, lengthscale=0.4)
NOISE = 0.01


def ours(kind, X=X, **options):
    if kind == "linear":
        return fb.models.BayesianLinearModel(X, Y, FEATURES, noise=NOISE, **options)
    logs = X.new_tensor([0.4, 0.4, 1.0, NOISE]).log()
    return fb.models.SharedPriorGP(X, Y, None, hyperparameters=logs, **options)


def stock(kind, known=0.0):
    """The same GP, built from GPyTorch's parts."""
    if kind == "linear":
        kernel = fb.models.RandomFeatureKernel(FEATURES)
    else:
        matern, constant = MaternKernel().double(), ConstantKernel().double()
        matern.lengthscale, constant.constant = 0.4, torch.ones(1, dtype=torch.float64)
        kernel = matern + constant
    variances = torch.full_like(Y, NOISE) + known
    model = SingleTaskGP(
        X,
        Y,
        variances,
        covar_module=kernel,
        mean_module=ZeroMean(),
        outcome_transform=None,
    )
    return model.eval()


def assert_same(one, other):
    assert one.mean.allclose(other.mean, atol=2e-3)
    assert one.variance.allclose(other.variance, atol=2e-3)


KINDS = pytest.mark.parametrize("kind", ["linear", "gp"])


def sampler():
    return SobolQMCNormalSampler(torch.Size([4]), seed=0)


@KINDS
def test_known_noise_in_training_and_in_new_data(kind):
    known = torch.linspace(0, 1, 8, dtype=torch.float64)[:, None]
    models = ours(kind, train_Yvar=known), stock(kind, known)
    assert_same(*(model.posterior(POINTS) for model in models))
    more = [
        model.condition_on_observations(
            POINTS[:1], Y[:1], noise=Y.new_tensor([[noise]])
        )
        for model, noise in zip(models, (0.5, 0.5 + NOISE), strict=True)
    ]
    assert_same(*(model.posterior(POINTS) for model in more))


@KINDS
def test_fantasies_and_the_acquisitions_that_use_them(kind):
    models = ours(kind), stock(kind)
    assert_same(*(m.fantasize(POINTS[:2], sampler()).posterior(POINTS) for m in models))
    makers = {
        5: lambda model: qKnowledgeGradient(model, 4, sampler()),
        2: lambda model: qNegIntegratedPosteriorVariance(model, POINTS),
    }
    for count, make in makers.items():
        batch = sample_data(3, count, seed=2)[0].requires_grad_()
        values = [make(model)(batch) for model in models]
        assert values[0].allclose(values[1], atol=5e-3)
        assert torch.autograd.gradcheck(make(models[0]), batch)


@KINDS
def test_paths_have_the_posteriors_moments(kind):
    torch.manual_seed(0)
    paths = torch.cat(
        [draw_matheron_paths(ours(kind), torch.Size([200]))(POINTS) for _ in range(20)]
    )
    expected = stock(kind).posterior(POINTS)
    assert paths.mean(0).allclose(expected.mean[:, 0], atol=0.04)
    assert paths.var(0).allclose(expected.variance[:, 0], rtol=0.2)


@KINDS
@pytest.mark.parametrize(
    "make", [PathwiseThompsonSampling, lambda model: qKnowledgeGradient(model, 4)]
)
def test_botorch_optimises_them(kind, make):
    torch.manual_seed(0)
    search = {"num_restarts": 2, "raw_samples": 16, "options": {"maxiter": 10}}
    found, value = optimize_acqf(make(ours(kind)), SQUARE.bounds, q=2, **search)
    assert found.shape == (2, 2)
    assert value > 0


@KINDS
def test_an_input_transform_equals_scaling_by_hand(kind):
    model = ours(kind, 10 * X, input_transform=Normalize(2, bounds=10 * SQUARE.bounds))
    plain = ours(kind)
    assert_same(model.train().eval().posterior(10 * POINTS), plain.posterior(POINTS))
    assert_same(
        model.fantasize(10 * POINTS[:1], sampler()).posterior(10 * POINTS),
        plain.fantasize(POINTS[:1], sampler()).posterior(POINTS),
    )
    draws = [fb.acquisition.ThompsonSampling(each, seed=0) for each in (model, plain)]
    assert draws[0](10 * POINTS).allclose(draws[1](POINTS))


@KINDS
def test_a_subset_and_a_list(kind):
    both = ModelList(ours(kind), ours(kind).subset_output([0]))
    assert both.posterior(POINTS).mean.equal(
        ours(kind).posterior(POINTS).mean.expand(-1, 2)
    )
    with pytest.raises(fb.FedBoTorchError, match="idcs"):
        ours(kind).subset_output([1])


@pytest.fixture(scope="module")
def result():
    return run("ballots", sites=10, trials=6)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda prior: prior(10 * X), "unit cube"),
        (lambda _: fb.models.SharedPriorGP(10 * X, Y, None), "unit cube"),
        (
            lambda prior: fb.models.SharedPriorGP(
                X, Y, prior, input_transform=Normalize(2)
            ),
            "give `bounds=`",
        ),
        (
            lambda prior: SingleTaskGP(
                X, Y, mean_module=prior, input_transform=Normalize(2)
            ).posterior(SQUARE.bounds),
            "with `bounds=`",
        ),
        (lambda _: fb.models.BayesianLinearModel(X, 0.1 * Y, FEATURES), "variance 1"),
    ],
)
def test_a_wrong_scale_is_named(result, misuse, message):
    with pytest.warns(InputDataWarning, match=message):
        misuse(result.federation.prior(result.broadcasts))


@pytest.mark.parametrize("method", ["ballots", "shared-gp"])
def test_a_prior_takes_raw_inputs_in_any_order_and_either_sign(method):
    space = fb.SearchSpace(
        {
            "x": fb.Float(0.01, 1, log=True),
            "act": fb.Choice(["a", "b"]),
            "n": fb.Int(1, 9),
        }
    )
    result = run(
        method, lambda _, p: p["x"] + p["n"] + (p["act"] == "a"), space, trials=5
    )
    prior = result.federation.prior
    raw = X.new_tensor([3, 0.2, 0, 1]).requires_grad_()
    value = prior(result.broadcasts, order=["n", "x", "act"], raw=True, negate=True)(
        raw[None]
    )
    expected = prior(result.broadcasts)(space.encode([{"x": 0.2, "act": "b", "n": 3}]))
    assert value.allclose(-expected)
    assert torch.autograd.grad(value, raw)[0][0] > 0
    with pytest.raises(fb.FedBoTorchError, match="each parameter's name once"):
        prior(result.broadcasts, order=["n", "x", "x"])
