"""From ballots to the function that the sites have in common.

A vote, as a centred one-hot vector, is a noisy linear reading of the site's k centred
scores. Those are the common function, plus the site's own deviation, plus noise.
"""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot, pad

from fedbotorch import checks as check
from fedbotorch.optimizers.batch import PublicContext
from fedbotorch.privacy.response import kept_chance
from fedbotorch.sharing.features import Features, features_of
from fedbotorch.sharing.posterior import Hyperprior, posterior

_HYPERPRIOR = Hyperprior(signal=0.55, relevance_spread=1.0, hump=0.35, bowl_std=0.25)
# The variances of a site's smooth deviation from the common function, and of the rest.
_DEVIATION, _NOISE = 0.4, 0.2
# A site's own GP has a kernel for its deviation too, so its regressors allow less.
_REGRESSED_DEVIATION = 0.25
# The spread of the prior's coefficient in a site's own GP.
SLOPE_STD = 0.7
_QUADRATURE_POINTS = 4096


class Prior:
    """The posterior mean of the common function, from `... x d` to `...`.

    It has mean 0 over the space. With little evidence it only leans towards the middle
    of the ranges.

    Attributes:
        trust: From 0 to 1, how surely the sites have something in common.
        spread: Its standard deviation over the space.
        lengthscale_shifts: What to add to a GP's expected log lengthscales, `d`.
    """

    def __init__(self, features: Features, precision: Tensor, score: Tensor) -> None:
        found = posterior(features, _HYPERPRIOR, precision, score)
        coefficients = found.related.sqrt() * found.coefficients
        self.trust = found.trust
        self._features, self._terms = features, features.terms_of(coefficients)
        heights = self._terms(features.reference).sum(-1)
        self._offset, self.spread = (
            heights.mean().item(),
            heights.std(correction=0).item(),
        )
        relevance = found.relevance - found.relevance.mean()
        self.lengthscale_shifts = -relevance[features.domain.owner]

        stds = found.variances.sqrt()
        inner = stds[:, None] * precision * stds + torch.ones_like(stds).diag()
        deviation = _REGRESSED_DEVIATION * found.variances / found.variances.sum()
        covariance = stds[:, None] * inner.inverse() * stds + (deviation + 1e-12).diag()
        root = torch.linalg.cholesky(covariance)
        self._weights = torch.cat([root, SLOPE_STD * coefficients[:, None]], -1).T
        self._biases = pad(-SLOPE_STD * heights.mean()[None], (len(root), 0))

    def __call__(self, X: Tensor) -> Tensor:
        if X.shape[-1] != (dim := len(self.lengthscale_shifts)):
            check.refuse("X's shape", f"... x {dim}", tuple(X.shape))
        return self._terms(X).sum(-1) - self._offset

    def regressors(self, X: Tensor) -> Tensor:
        """Return `... x K + 1` functions for what the ballots leave open at one site.

        The site's scores differ from what it expects by these times standard normal
        weights. The last one is the prior itself, times `SLOPE_STD`.
        """
        return linear(self._features(X), self._weights.to(X), self._biases.to(X))

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def decoded(campaign: PublicContext, points: Tensor, choices: Tensor) -> Prior:
    """Decode `n` votes, each for one of its site's settings among `n x k x d`."""
    features, options = features_of(campaign.domain), points.shape[-2]
    values = features(points)
    values = values - values.mean(-2, keepdim=True)
    fit = correlation(options, campaign.epsilon)
    votes = (one_hot(choices, options).to(values) - 1 / options) * math.sqrt(options)
    scatter = fit**2 * _DEVIATION * (values * features.variances) @ values.mT
    scatter.diagonal(dim1=-2, dim2=-1).add_(1 + fit**2 * (_NOISE - 1))
    weighted = torch.linalg.solve(scatter, fit * values).flatten(0, 1)
    precision = fit * values.flatten(0, 1).mT @ weighted
    return Prior(features, precision, votes.flatten() @ weighted)


def correlation(options: int, epsilon: float) -> float:
    """Return the correlation of a one-hot vote with k centred, normal scores."""
    if options < 2:
        return 0.0
    count = _QUADRATURE_POINTS
    levels = (torch.arange(count, dtype=torch.float64) + 0.5) / count
    expected_best = torch.special.ndtri(levels ** (1 / options)).mean().item()
    kept = kept_chance(epsilon, options)
    return kept * expected_best * math.sqrt(options) / (options - 1)
