"""Bayesian linear regression on shared random features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from botorch.models.transforms.input import InputTransform
from linear_operator.operators import LinearOperator, RootLinearOperator
from torch import Tensor
from torch.linalg import solve_triangular

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.devices import on_cpu
from fedbotorch.models.base import FactoredModel, Surface, seed_or_global
from fedbotorch.models.features import RandomFeatureKernel, RandomFeatures
from fedbotorch.models.scaling import warn_if_unscaled

# Below this, rounding in float64 swamps the noise in the Gram matrix.
_MIN_NOISE = 1e-10


class _Factors(NamedTuple):
    """The factorised data, in float64 because float32 fails with little noise.

    Attributes:
        design: The features Φ, `batch x k x M`.
        targets: `batch x k x 1`.
        lower: The Cholesky factor of ΦΦᵀ + σ²I.
    """

    design: Tensor
    targets: Tensor
    lower: Tensor

    def solve(self, right: Tensor) -> Tensor:
        """Return (ΦΦᵀ + σ²I)⁻¹ `right`."""
        half = solve_triangular(self.lower, right, upper=False)
        return solve_triangular(self.lower.mT, half, upper=True)


@on_cpu
class BayesianLinearModel(FactoredModel[_Factors]):
    """The BoTorch model y = φ(x)ᵀω + noise, with ω ~ N(0, I).

    It equals an exact GP with zero mean and a `RandomFeatureKernel`. It has nothing
    to fit and does not scale `train_Y`, so standardise that first, or it warns. It
    works with BoTorch wherever `SharedPriorGP` does.

    Args:
        train_X: `batch x n x d`. With `n = 0` the model is the prior.
        train_Y: `batch x n x 1`.
        features: φ, with M features. The model keeps its own copy.
        noise: The variance of an observation's noise.
        train_Yvar: Known variances that add to it, `batch x n x 1`.
        input_transform: A BoTorch transform into the unit cube.

    Examples:
        >>> X = torch.linspace(0, 1, 9, dtype=torch.float64)[:, None]
        >>> features = fb.models.RandomFeatures(dim=1, count=40)
        >>> model = fb.models.BayesianLinearModel(X, (6 * X).sin(), features)
        >>> model.sample_weights(3, seed=0).shape
        torch.Size([3, 40])
    """

    noise: Tensor

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        features: RandomFeatures,
        *,
        noise: float = 1e-2,
        train_Yvar: Tensor | None = None,
        input_transform: InputTransform | None = None,
    ) -> None:
        super().__init__(train_X, train_Y, train_Yvar, input_transform)
        warn_if_unscaled(self.train_Y)
        self.covar_module = RandomFeatureKernel(features).requires_grad_(False)
        if train_X.shape[-1] != features.dim:
            wanted = f"batch x n x {features.dim}, to match features"
            check.refuse("train_X's shape", wanted, tuple(train_X.shape))
        self.register_buffer("noise", train_X.new_tensor(checked_noise(noise)))
        self.to(train_X)

    def sample_weights(
        self, sample_shape: int | Sequence[int] = (), *, seed: int | None = None
    ) -> Tensor:
        """Draw exactly from the posterior over ω, `sample_shape x batch x M`.

        Without a `seed`, the draws follow torch's global generator.
        """
        sizes = sample_shape if isinstance(sample_shape, Sequence) else [sample_shape]
        sizes = [check.integer("sample_shape", size, 0) for size in sizes]
        shape = (*self.batch_shape, self._normal_count)
        key = (seed_or_global(seed), "weights")
        normals = keyed.normal(key, math.prod(sizes), *shape)
        weights = self._weights(normals.movedim(0, -1)).movedim(-1, 0)
        return weights.reshape(*sizes, *weights.shape[1:])

    @property
    def _normal_count(self) -> int:
        """A draw takes one normal for each weight, and one for each row's noise."""
        return sum(self._factors.design.shape[-2:])

    def _weights(self, normals: Tensor) -> Tensor:
        """Apply Matheron's rule to each column of normals, to draw a column of ω."""
        design, targets, _ = factors = self._factors
        prior, errors = normals.to(design).tensor_split([design.shape[-1]], -2)
        misfit = targets - design @ prior - self.noise.sqrt() * errors
        return (prior + design.mT @ factors.solve(misfit)).to(self.train_X)

    def draw_weights(self, draws: keyed.Draws) -> Tensor:
        """Draw ω once for each member of the batch, `batch x M x 1`."""
        return self._weights(self._normals(draws, "weights", self._normal_count))

    def _factorise(self) -> _Factors:
        design = self.covar_module.embed(self.train_X).double()
        Y = self.train_Y.double()
        if self.train_Yvar is not None:
            # Scaled like this, every row has the same noise.
            weights = (self.noise / (self.noise + self.train_Yvar)).sqrt()
            design, Y = weights * design, weights * Y
        if design.shape[-2] > design.shape[-1] + 1:
            # M + 1 rotated rows have the same likelihood, so the cost is linear in n.
            basis = torch.linalg.qr(torch.cat([design, Y], -1).detach()).Q
            design, Y = basis.mT @ design, basis.mT @ Y
        gram = design @ design.mT
        gram.diagonal(dim1=-2, dim2=-1).add_(self.noise)
        return _Factors(design, Y, torch.linalg.cholesky(gram))

    def _moments(self, X: Tensor) -> tuple[Tensor, LinearOperator]:
        design, targets, _ = factors = self._factors
        features = self.covar_module.embed(X).double()
        gain = features @ factors.solve(design).mT
        root = torch.cat([features - gain @ design, self.noise.sqrt() * gain], -1)
        return (gain @ targets)[..., 0].to(X), RootLinearOperator(root.to(X))

    def _noise_variance(self) -> Tensor:
        return self.noise

    def sample_path(self, draws: keyed.Draws) -> Surface:
        weights = self.draw_weights(draws)
        return lambda X: (self.covar_module.embed(X) @ weights)[..., 0]


def checked_noise(noise: float) -> float:
    if check.finite("noise", noise) < _MIN_NOISE:
        check.refuse("noise", f"at least {_MIN_NOISE}", noise)
    return float(noise)
