"""The Matérn-5/2 kernel, and the estimate of its hyperparameters."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from gpytorch.constraints import Positive
from gpytorch.kernels import MaternKernel
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch.models.base import inverse_root
from fedbotorch.space.encoded import distances

_ROOT_5 = math.sqrt(5)
# torch takes powers of 2 up to three times as fast as powers of e.
_LOG2_E = math.log2(math.e)
# The noise floor, which keeps every Gram matrix well within float64.
JITTER = 1e-6
# The hyperprior's medians, and the spreads of their logs. A lengthscale's median is for
# one column, and grows with the root of their number.
_LENGTHSCALE, _LENGTHSCALE_SPREAD = 0.22, 0.7
_SIGNAL, _SIGNAL_SPREAD = 2.3, 0.4
_NOISE, _NOISE_SPREAD = 0.003, 2.2
# A factor common to the lengthscales lets one column inform the others.
_COMMON_SPREAD = 0.5
_NEWTON_STEPS = 5
# The first step's trust region, in units of the prior's spread, and how it shrinks.
_FIRST_RADIUS, _SHRINKAGE = 3.0, 0.7
# Rounding the logs to this grid hides the rounding in which batches differ.
_GRID = 1024
# A fit works on Gram matrices of about this many numbers, which stay in the cache.
_BLOCK = 2**17


class Matern52Kernel(MaternKernel):
    """GPyTorch's Matérn-5/2 kernel, computed exactly and with fewer temporaries."""

    def __init__(self, log_lengthscale: Tensor) -> None:
        """`log_lengthscale` is `batch x d`."""
        super().__init__(
            nu=2.5,
            ard_num_dims=log_lengthscale.shape[-1],
            batch_shape=log_lengthscale.shape[:-1],
            lengthscale_constraint=Positive(torch.exp, torch.log),
        )
        logs = log_lengthscale[..., None, :].detach().clone()
        self.raw_lengthscale = torch.nn.Parameter(logs, requires_grad=False)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        if not diag:
            return self.against(x2)(x1)
        return _correlation(((x1 - x2) * _ROOT_5 / self.lengthscale).norm(dim=-1))

    def against(self, x2: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the kernel as a function of its first points, for repeated use."""
        scale = _ROOT_5 / self.lengthscale
        scaled = x2 * scale
        return lambda x1: _correlation(distances(x1 * scale, scaled))


def _correlation(radius: Tensor) -> Tensor:
    """Return k(r). It may overwrite `radius`, since allocating costs the most time."""
    if radius.requires_grad:
        return _Correlation.apply(radius)
    polynomial = torch.addcmul(radius, radius, radius, value=1 / 3)
    decay = radius.mul_(-_LOG2_E).exp2_()
    return decay.addcmul_(decay, polynomial)


def _correlation_and_slope(radius: Tensor) -> tuple[Tensor, Tensor]:
    """Return k(r) and −3k′(r)/r, for r = √5 times the scaled distance."""
    decay = (radius * -_LOG2_E).exp2_()
    linear = radius * decay
    slope = decay.add_(linear)
    return torch.addcmul(slope, radius, linear, value=1 / 3), slope


class _Correlation(torch.autograd.Function):
    """One autograd node for the whole formula."""

    @staticmethod
    def forward(ctx: Any, radius: Tensor) -> Tensor:
        correlation, slope = _correlation_and_slope(radius)
        ctx.save_for_backward(radius, slope)
        return correlation

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        radius, slope = ctx.saved_tensors
        return gradient * radius * slope / -3


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def hyperprior(dim: int) -> tuple[Tensor, Tensor]:
    """Return a normal prior on the logs of the lengthscales, the signal and the noise.

    Returns:
        Its mean, `d + 2`, and its precision, `d + 2 x d + 2`.
    """
    medians = [_LENGTHSCALE * math.sqrt(dim)] * dim + [_SIGNAL, _NOISE]
    spreads = [_LENGTHSCALE_SPREAD] * dim + [_SIGNAL_SPREAD, _NOISE_SPREAD]
    covariance = torch.tensor(spreads, dtype=torch.float64).square().diag()
    covariance[:dim, :dim] += _COMMON_SPREAD**2
    return covariance.new_tensor(medians).log(), covariance.inverse()


@torch.inference_mode()
def fit_hyperparameters(
    X: Tensor, residuals: Tensor, trend: Tensor, shifts: Tensor | None = None
) -> Tensor:
    """Find the posterior mode of the log hyperparameters, `batch x d + 2`.

    It takes a fixed number of Newton steps with the average-information matrix
    (Gilmour, Thompson and Cullis, 1995), so no member of a batch waits for another.

    Args:
        X: `batch x n x d`.
        residuals: The standardised targets less their prior mean, `batch x n x 1`.
        trend: Regressors with standard normal coefficients, `batch x n x k`.
        shifts: Added to the expected log lengthscales, `d`.
    """
    *batch, count, dim = X.shape
    mean, precision = (part.to(X.device) for part in hyperprior(dim))
    if shifts is not None:
        mean = mean + pad(shifts.to(mean), (0, 2))
    blocks = (
        part.detach().double()[None].flatten(0, -3).split(max(1, _BLOCK // count**2))
        for part in (X, residuals, trend)
    )
    logs = torch.cat(list(map(partial(_newton, mean, precision), *blocks)))
    return (logs * _GRID).round().reshape(*batch, dim + 2) / _GRID


def _newton(
    mean: Tensor, precision: Tensor, X: Tensor, residuals: Tensor, trend: Tensor
) -> Tensor:
    fixed = trend @ trend.mT
    logs = mean.expand(len(X), -1)
    for step in range(_NEWTON_STEPS):
        gradient, information = likelihood_slope(logs, X, residuals, fixed)
        gradient.addmm_(mean - logs, precision)
        move = torch.linalg.solve(information + precision, gradient)
        radius = _FIRST_RADIUS * _SHRINKAGE**step
        length = ((move @ precision) * move).sum(-1, keepdim=True).sqrt_()
        logs = logs.addcdiv(move, length.clamp_min_(radius), value=radius)
    return logs


def likelihood_slope(
    logs: Tensor, X: Tensor, residuals: Tensor, fixed: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the log marginal likelihood's gradient and its average information.

    Args:
        fixed: The part of the covariance that `logs` do not affect, `batch x n x n`.
    """
    scales = logs.exp()[..., None, :]
    lengthscales, signal, noise = scales.split([X.shape[-1], 1, 1], -1)
    Z = (X - 0.5).mul_(_ROOT_5) / lengthscales
    correlation, slope = _correlation_and_slope(distances(Z, Z))
    gram = torch.addcmul(fixed, signal, correlation)
    gram.diagonal(dim1=-2, dim2=-1).add_(noise[..., 0] + JITTER)
    root = inverse_root(gram)
    inverse = root @ root.mT
    alpha = inverse @ residuals

    # ∂K/∂log ℓⱼ = signal/3 · slope ⊙ (zᵢⱼ − zₖⱼ)². Expanding the square gives its
    # products for all j at once, without a `d x n x n` tensor.
    squares, weighted = Z.square(), inverse * slope
    products = slope @ torch.cat([alpha, Z * alpha, squares * alpha], -1)
    plain, first, second = products.split([1, Z.shape[-1], Z.shape[-1]], -1)
    by_length = second.addcmul(squares, plain).addcmul_(Z, first, value=-2)
    # A trace needs only two of the square's terms, since `weighted` is symmetric.
    halves = squares * weighted.sum(-1, keepdim=True) - Z * (weighted @ Z)

    # Column j of `moved` is (∂K/∂θⱼ)α, and that of `traces` sums to tr(K⁻¹ ∂K/∂θⱼ).
    factors = torch.cat([(signal / 3).expand_as(lengthscales), signal, noise], -1)
    moved = torch.cat([by_length, correlation @ alpha, alpha], -1).mul_(factors)
    by_signal = (inverse * correlation).sum(-1, keepdim=True)
    by_noise = inverse.diagonal(dim1=-2, dim2=-1)[..., None]
    traces = torch.cat([2 * halves, by_signal, by_noise], -1).mul_(factors)
    whitened = root.mT @ moved
    return (alpha * moved - traces).sum(-2) / 2, whitened.mT @ whitened / 2
