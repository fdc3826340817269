"""The shared prior: what a site sends, and what the noisy average of that says."""

import copy

import torch
from gpytorch.means import Mean
from torch import Tensor

from fedbotorch import _checks as check
from fedbotorch.models.base import Surface
from fedbotorch.models.basis import Basis
from fedbotorch.models.scores import normal_ranks

# How strongly a summary, and then the prior, stress the best scores over the worst.
_RANK_TILT = 1.5
_PRIOR_TILT = 0.5
# The squared norm of related sites' mean summary: in the test for relatedness, and in
# the estimate of that mean.
_TESTED_SIGNAL = 0.15
_SIGNAL = 0.25
# Few parameters matter. Each one's share of the signal has one of these factors.
_IMPORTANCES = (0.2, 1.0, 5.0)
_IMPORTANCE_CHANCES = (0.5, 0.35, 0.15)
_RELATED_LOG_ODDS = -0.5
# Full trust needs this share of the expected signal to stand above the noise.
_CLEAR_SHARE = 0.75


def summary(basis: Basis, X: Tensor, scores: Tensor) -> Tensor:
    """A ridge fit to the ranks of `batch x n` scores, as a unit vector, `batch x K`.

    Scores that are all alike give zeros.
    """
    targets = (_RANK_TILT * normal_ranks(scores)).exp()
    targets = targets - targets.mean(-1, keepdim=True)
    design = basis(X) * basis.variances.sqrt()
    gram = design @ design.mT
    gram.diagonal(dim1=-2, dim2=-1).add_(1)
    fit = (design.mT @ torch.linalg.solve(gram, targets[..., None]))[..., 0]
    norm = fit.norm(dim=-1, keepdim=True)
    return (fit / norm).where(norm > 1e-9, 0.0)


class PriorMean(Mean):
    """Where the sites' scores are good, from `... x d` to `...`.

    It is computed from released values alone, so it costs no privacy.

    Args:
        average: The released mean of the summaries, `K`.
        noise: The variance of the server's noise in each entry of `average`.
        sites: The size of the roster.

    Attributes:
        trust: From 0 to 1. Over the space the function has mean 0, and this standard
            deviation. It is low when the sites are unrelated or the noise is large.
    """

    weights: Tensor
    offset: Tensor
    scale: Tensor
    trust: Tensor

    def __init__(self, basis: Basis, average: Tensor, noise: float, sites: int) -> None:
        super().__init__()
        self.basis = copy.deepcopy(basis)
        signal, trust = _denoise(basis, average, noise, sites)
        weights = signal / basis.variances.sqrt()
        fitted = basis(basis.reference) @ weights
        tilt = _PRIOR_TILT * _inverse_spread(fitted)
        tilted = (tilt * fitted).exp()
        self.register_buffer("weights", tilt * weights)
        self.register_buffer("offset", tilted.mean())
        self.register_buffer("scale", trust * _inverse_spread(tilted))
        self.register_buffer("trust", trust * (tilt > 0))

    def forward(self, X: Tensor) -> Tensor:
        dim = self.basis.reference.shape[-1]
        if X.shape[-1] != dim:
            check.refuse("X's shape", f"... x {dim}", tuple(X.shape))
        tilted = (self.basis(X) @ self.weights.to(X)).exp()
        return (tilted - self.offset.to(X)) * self.scale.to(X)


class BlendedPrior(Mean):
    """Two priors, each as far as it is trusted. One with no `trust` counts as 1."""

    def __init__(self, first: Surface, second: Surface) -> None:
        super().__init__()
        self.first, self.second = first, second
        trusts = (float(getattr(prior, "trust", 1)) for prior in (first, second))
        self.divisor = max(1.0, sum(trusts))

    def forward(self, X: Tensor) -> Tensor:
        return (self.first(X) + self.second(X)) / self.divisor


def _denoise(
    basis: Basis, average: Tensor, noise: float, sites: int
) -> tuple[Tensor, Tensor]:
    """The mean summary, `K`, if the sites are related, and the trust that it earns."""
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
    is_related = (by_group.logsumexp(0).sum() + _RELATED_LOG_ODDS).sigmoid()

    def kept(signal: Tensor) -> Tensor:
        return signal / (signal + noise)

    posterior = by_group.softmax(0)[:, basis.groups]
    shrinkage = (posterior * kept(_SIGNAL * by_importance)).sum(0)
    clarity = (shares * kept(_SIGNAL * shares)).sum() / _CLEAR_SHARE
    return average * shrinkage, is_related * clarity.clamp_max(1)


def _inverse_spread(values: Tensor) -> Tensor:
    spread = values.std(correction=0)
    return (1 / spread).where(spread > 1e-12, 0.0)
