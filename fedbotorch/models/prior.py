"""The shared prior: from the evidence of the releases to a function of the space."""

from typing import Any, Self

from gpytorch.means import Mean
from torch import Tensor

from fedbotorch import _checks as check
from fedbotorch.models.base import Surface
from fedbotorch.models.basis import Basis
from fedbotorch.models.evidence import Evidence

# How strongly the prior stresses its peaks.
_TILT = 1.6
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
        self._basis = basis
        weights = evidence.signal / basis.variances.sqrt()
        self._weights = weights * _inverse_spread(basis(basis.reference) @ weights)
        self.trust = evidence.trust * self._weights.any()
        fitted = self._fitted(basis.reference)
        self._tilt = _TILT * _inverse_spread(fitted)
        tilted = (self._tilt * fitted).exp()
        self._offset = tilted.mean().item()
        self._scale = self.trust.item() * _inverse_spread(tilted)
        self.lengthscale_shifts = -self.trust * _relevance(basis, self._weights)

    def __call__(self, X: Tensor) -> Tensor:
        dim = self._basis.reference.shape[-1]
        if X.shape[-1] != dim:
            check.refuse("X's shape", f"... x {dim}", tuple(X.shape))
        return ((self._tilt * self._fitted(X)).exp() - self._offset) * self._scale

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def _fitted(self, X: Tensor) -> Tensor:
        reach = (2 * X - 1).square().square() @ self._basis.graded.to(X)
        fitted = self._basis(X) @ self._weights.to(X)
        return fitted.sub((reach - _CORNER_FREE).relu(), alpha=_CORNER_PENALTY)


class PriorMean(Mean):
    """A `Prior` as a GPyTorch mean, with its `trust` and `lengthscale_shifts`."""

    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self._prior = prior
        self.trust = prior.trust.clone()
        self.lengthscale_shifts = prior.lengthscale_shifts.clone()

    def forward(self, X: Tensor) -> Tensor:
        return self._prior(X)


class BlendedPrior:
    """An earlier prior and a new one, each as far as it is trusted."""

    def __init__(self, earlier: Surface, new: Prior) -> None:
        self._earlier, self._new = earlier, new
        self._divisor = max(1.0, float(getattr(earlier, "trust", 1) + new.trust))
        shifts = getattr(earlier, "lengthscale_shifts", 0) + new.lengthscale_shifts
        self.lengthscale_shifts = shifts / self._divisor

    def __call__(self, X: Tensor) -> Tensor:
        return (self._earlier(X) + self._new(X)) / self._divisor


def _relevance(basis: Basis, weights: Tensor) -> Tensor:
    """How much more than the others each column matters, on a log scale, `d`."""
    energy = weights.square() @ basis.concerns
    logs = (energy / energy.mean().clamp_min(1e-12) + _MIN_RELEVANCE).log()
    return _RELEVANCE * (logs - logs.mean())


def _inverse_spread(values: Tensor) -> float:
    spread = values.std(correction=0).item()
    return 1 / spread if spread > 1e-12 else 0.0
