"""The shared prior: from the evidence of the releases to a function of the space."""

from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.methods.shared_prior.basis import Basis, monomials
from fedbotorch.methods.shared_prior.evidence import Evidence

# How strongly the prior stresses its peaks.
_TILT = 1.6
# Where the fit levels off, in standard deviations, unless the space is a short list.
_CEILING = 2.0
# Polynomials overshoot where several parameters are at their bounds.
_CORNER_PENALTY, _CORNER_FREE = 0.45, 0.5
# How far a parameter's part in the signal shortens its lengthscale.
_RELEVANCE, _MIN_RELEVANCE = 0.4, 0.15


class Prior:
    """Where the sites' scores are good, from `... x d` to `...`. It never changes.

    Attributes:
        trust: From 0 to 1. Over the space the function has mean 0, and this standard
            deviation.
        lengthscale_shifts: What to add to a GP's expected log lengthscales, `d`.
    """

    def __init__(self, basis: Basis, evidence: Evidence) -> None:
        weights = evidence.signal / basis.variances.sqrt()
        weights = weights * _inverse_spread(basis(basis.reference) @ weights)
        self.trust = evidence.trust * weights.any()
        self.lengthscale_shifts = -self.trust * _relevance(basis, weights)

        # One product with the monomials gives the fit's factors and the corner term.
        self._dim, count = len(basis.graded), len(weights)
        left, right = basis.factors.chunk(2, -1)
        corner = left.new_zeros(len(left), 1)
        corner[0] = -_CORNER_FREE
        corner[1 + 3 * self._dim : 1 + 4 * self._dim, 0] = basis.graded
        self._factors = torch.cat([left * weights, right, _CORNER_PENALTY * corner], -1)
        self._sizes = [count, count, 1]

        # Between reference points, exp would reach hundreds of standard deviations.
        self._link = torch.exp if basis.sees_all else torch.sigmoid
        fitted = self._fitted(basis.reference)
        self._tilt = _TILT * _inverse_spread(fitted)
        self._level = self._tilt * fitted.mean().item() + _TILT * _CEILING
        tilted = self._tilted(basis.reference)
        self._offset = tilted.mean().item()
        self._scale = self.trust.item() * _inverse_spread(tilted)

    def __call__(self, X: Tensor) -> Tensor:
        if X.shape[-1] != self._dim:
            check.refuse("X's shape", f"... x {self._dim}", tuple(X.shape))
        return (self._tilted(X) - self._offset) * self._scale

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def _fitted(self, X: Tensor) -> Tensor:
        parts = monomials(X) @ self._factors.to(X)
        left, right, corner = parts.split_with_sizes(self._sizes, -1)
        return torch.linalg.vecdot(left, right) - corner.squeeze(-1).relu()

    def _tilted(self, X: Tensor) -> Tensor:
        return self._link(self._tilt * self._fitted(X) - self._level)


def _relevance(basis: Basis, weights: Tensor) -> Tensor:
    """How much more than the others each column matters, on a log scale, `d`."""
    energy = weights.square() @ basis.concerns
    logs = (energy / energy.mean().clamp_min(1e-12) + _MIN_RELEVANCE).log()
    return _RELEVANCE * (logs - logs.mean())


def _inverse_spread(values: Tensor) -> float:
    spread = values.std(correction=0).item()
    return 1 / spread if spread > 1e-12 else 0.0
