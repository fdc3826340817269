"""The shared prior: from the released means to a function of the space."""

from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.sharing.shared_prior.basis import Basis, monomials

# The squared norm of related sites' mean summary: in the test for relatedness, and in
# the estimate of that mean.
_TESTED_SIGNAL = 0.15
_SIGNAL = 0.25
# Few parameters matter. Each one's share of the signal has one of these factors.
_IMPORTANCES = (1 / 7, 1.0, 7.0)
_IMPORTANCE_CHANCES = (0.5, 0.35, 0.15)
# Even a little trust in a sharp prior costs trials, so weak evidence must earn none.
_RELATED_LOG_ODDS, _EVIDENCE_WEIGHT = -0.7, 1.9
# Full trust needs this share of the expected signal to stand above the noise.
_CLEAR_SHARE = 0.75
# How strongly the prior stresses its peaks.
_TILT = 1.6
# Where the fit levels off, in standard deviations, unless the space is a short list.
_CEILING = 2.0
# Polynomials overshoot where several parameters are at their bounds.
_CORNER_PENALTY, _CORNER_FREE = 0.45, 0.5
# How far a parameter's part in the signal shortens its lengthscale.
_RELEVANCE, _MIN_RELEVANCE = 0.4, 0.15


def weigh(
    basis: Basis, average: Tensor, noise: float, sites: int
) -> tuple[Tensor, Tensor]:
    """Weigh the released mean of the summaries, `K`, against its known noise.

    Args:
        noise: The variance of the server's noise in each entry of `average`.
        sites: The size of the roster.

    Returns:
        The true mean if the sites are related, `K`, and the trust that it earns.
    """
    shares = basis.variances.square() / basis.variances.square().sum()
    by_importance = shares * average.new_tensor(_IMPORTANCES)[:, None]

    # Unrelated sites' summaries do not cancel entirely: λ/N remains.
    unrelated = noise + basis.variances / sites
    related = unrelated + _TESTED_SIGNAL * by_importance
    surprise = average.square() * (1 / unrelated - 1 / related)
    log_ratios = (surprise + (unrelated / related).log()) / 2
    chances = average.new_tensor(_IMPORTANCE_CHANCES)[:, None]
    by_group = chances.log().repeat(1, int(basis.groups.max()) + 1)
    by_group.index_add_(1, basis.groups, log_ratios)
    log_odds = _EVIDENCE_WEIGHT * by_group.logsumexp(0).sum() + _RELATED_LOG_ODDS

    signal = _SIGNAL * by_importance
    posterior = by_group.softmax(0)[:, basis.groups]
    shrinkage = (posterior * signal / (signal + unrelated)).sum(0)
    clear = (shares * _SIGNAL * shares / (_SIGNAL * shares + noise)).sum()
    trust = log_odds.sigmoid() * (clear / _CLEAR_SHARE).clamp_max(1)
    return average * shrinkage, trust


class Prior:
    """Where the sites' scores are good, from `... x d` to `...`.

    Attributes:
        trust: From 0 to 1. Over the space the function has mean 0, and this standard
            deviation.
        lengthscale_shifts: What to add to a GP's expected log lengthscales, `d`.
    """

    def __init__(self, basis: Basis, signal: Tensor, trust: Tensor) -> None:
        weights = signal / basis.variances.sqrt()
        weights = weights * _inverse_spread(basis(basis.reference) @ weights)
        self.trust = trust * weights.any()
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
    """Return how much more than the others each column matters, as a log, `d`."""
    energy = weights.square() @ basis.concerns
    logs = (energy / energy.mean().clamp_min(1e-12) + _MIN_RELEVANCE).log()
    return _RELEVANCE * (logs - logs.mean())


def _inverse_spread(values: Tensor) -> float:
    spread = values.std(correction=0).item()
    return 1 / spread if spread > 1e-12 else 0.0
