import pytest
import torch
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling.pathwise import draw_matheron_paths
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood

from fedbotorch.models import RandomFeatureKernel, RandomFeatures
from tests.helpers import SQUARE, sample_data


def test_the_features_converge_to_the_rbf_kernel_at_the_monte_carlo_rate():
    X, _ = sample_data(40, dim=3)
    rbf = RBFKernel().double()
    rbf.lengthscale = 0.3
    exact = rbf(X).to_dense()
    for count in (100, 1601, 25_600):
        phi = RandomFeatures(3, count=count, lengthscale=0.3)(X)
        assert (phi @ phi.T - exact).square().mean().sqrt() < 1.3 / count**0.5


@pytest.mark.parametrize("count", [1, 2, 7, 100])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_features_have_unit_norm_and_follow_the_input(count, dtype):
    phi = RandomFeatures(2, count=count)(sample_data(3, 5, dtype=dtype)[0])
    assert phi.shape == (3, 5, count)
    torch.testing.assert_close(phi.norm(dim=-1), torch.ones(3, 5, dtype=dtype))


def test_the_features_are_the_same_on_every_machine():
    x = torch.tensor([0.25, 0.75], dtype=torch.float64)
    golden = [-0.3723641009615, -0.6011197686943, -0.6833863083146, -0.1816126471591]
    features = RandomFeatures(2, count=4, lengthscale=0.2, seed=7)
    assert features(x).tolist() == pytest.approx(golden, abs=1e-12)
    other = RandomFeatures(2, count=4, lengthscale=0.2, seed=7 + 2**32)
    assert other(x).tolist() != pytest.approx(golden, abs=0.01)


def test_a_batched_kernel_has_one_set_of_frequencies():
    features, (X, _) = RandomFeatures(2), sample_data(6)
    kernel = RandomFeatureKernel(features, batch_shape=torch.Size([3]))
    expected = (features(X) @ features(X[:4]).T).expand(3, 6, 4)
    torch.testing.assert_close(kernel(X, X[:4]).to_dense(), expected)
    torch.testing.assert_close(kernel(X, diag=True), X.new_ones(3, 6))


@pytest.mark.filterwarnings("ignore:The model inputs are of type torch.float32")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scaled", [False, True])
def test_the_kernel_works_in_a_stock_botorch_loop(dtype, scaled):
    torch.manual_seed(0)
    X, Y = sample_data(25, dtype=dtype)
    features = RandomFeatures(2, lengthscale=0.2)
    kernel = RandomFeatureKernel(features, ard_num_dims=2)
    model = SingleTaskGP(X, Y, covar_module=ScaleKernel(kernel) if scaled else kernel)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    assert kernel.lengthscale[0, 1] > kernel.lengthscale[0, 0] > 0.2
    assert features.lengthscale == 0.2
    assert features.frequencies.dtype == torch.float64
    best, _ = optimize_acqf(
        PathwiseThompsonSampling(model),
        SQUARE.bounds.to(dtype),
        q=1,
        num_restarts=2,
        raw_samples=64,
    )
    assert best[0].tolist() == pytest.approx([0.314, 1.0], abs=0.15)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("active_dims", [None, (2, 0)])
def test_pathwise_samples_have_the_posteriors_moments(batch, active_dims):
    torch.manual_seed(0)
    X, Y = sample_data(*batch, 6, dim=3)
    shape = torch.Size(batch)
    features = RandomFeatures(2 if active_dims else 3, count=20)
    kernel = RandomFeatureKernel(features, batch_shape=shape, active_dims=active_dims)
    model = SingleTaskGP(X, Y, covar_module=kernel).eval()
    test, _ = sample_data(4, dim=3, seed=1)
    with torch.no_grad():
        samples = draw_matheron_paths(model, torch.Size([4000]))(test)
        posterior = model.posterior(test)
    assert torch.allclose(samples.mean(0), posterior.mean[..., 0], atol=0.03)
    assert torch.allclose(samples.var(0), posterior.variance[..., 0], rtol=0.1)
