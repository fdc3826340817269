"""From the released means to the function that the sites have in common.

That function is f = ψ·θ, in standard deviations of a site's scores. A released mean is
nearly linear in θ and its noise is known, so each round adds a Gaussian likelihood.
Synthetic sites, which use no one's data, give the linear map.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.optimizers.batch import PublicContext, SiteBatch
from fedbotorch.sharing.features import Features
from fedbotorch.sharing.posterior import Hyperprior, posterior
from fedbotorch.sharing.shared_gp.summary import starting_point, whitened

# The number of synthetic sites, and the most trials of each. More would change little.
_SYNTHETIC, _MAX_TRIALS = 128, 24
# How strongly their later trials follow the function so far.
_GREED = 2.5
HYPERPRIOR = Hyperprior(signal=0.4, relevance_spread=0.8, hump=0.65, bowl_std=0.15)
# A floor under the noise's variance, for federations without privacy.
_FLOOR = 1e-6
# No server releases more than this. The limit keeps a damaged number from overflowing.
_LARGEST = 1e9
# How far the log of a parameter's relevance shortens its log lengthscale.
_SHIFT = 0.9


class Belief(NamedTuple):
    """What the rounds so far say about θ.

    Attributes:
        precision: The likelihood's precision, `K x K`.
        score: Its log's gradient at θ = 0, `K`.
        coefficients: The posterior mean, if the sites are related, `K`.
        trust: The chance that they are related, lowered if the noise could hide that.
        relevance: The posterior mean of the log of how much each parameter matters.
        synthetic: The features of the synthetic sites' trials, `sites x n x K`.
        trials: How many trials the latest round summarised.
    """

    precision: Tensor
    score: Tensor
    coefficients: Tensor
    trust: Tensor
    relevance: Tensor
    synthetic: Tensor
    trials: int


class Prior:
    """The posterior mean of the common function, from `... x d` to `...`.

    Attributes:
        trust: From 0 to 1. Over the space the function has mean 0, and this standard
            deviation.
        lengthscale_shifts: What to add to a GP's expected log lengthscales, `d`.
    """

    def __init__(self, features: Features, belief: Belief) -> None:
        heights = features(features.reference) @ belief.coefficients
        spread = heights.std(correction=0)
        self.trust = belief.trust * (spread > 1e-12)
        scale = self.trust / spread.clamp_min(1e-12)
        self._terms = features.terms_of(scale * belief.coefficients)
        self._offset = (scale * heights.mean()).item()
        relevance = belief.relevance - belief.relevance.mean()
        self.lengthscale_shifts = (
            -_SHIFT * self.trust * relevance[features.domain.owner]
        )

    def __call__(self, X: Tensor) -> Tensor:
        if X.shape[-1] != (dim := len(self.lengthscale_shifts)):
            check.refuse("X's shape", f"... x {dim}", tuple(X.shape))
        return self._terms(X).sum(-1) - self._offset

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def before_any_round(campaign: PublicContext, features: Features) -> Belief:
    zeros = torch.zeros_like(features.variances)
    return Belief(
        precision=zeros.diag(),
        score=zeros,
        coefficients=zeros,
        trust=zeros.sum(),
        relevance=zeros @ features.uses,
        synthetic=features(_initial_designs(campaign, features.reference)),
        trials=0,
    )


def updated(
    belief: Belief,
    campaign: PublicContext,
    features: Features,
    round_: int,
    released: Sequence[float],
) -> Belief:
    """Update `belief` with the mean that a later round released."""
    trials = campaign.schedule[round_]
    synthetic = _continued(belief, features, min(trials, _MAX_TRIALS))
    operator, scatter = _response(features, synthetic[:, :trials])
    # A round repeats the trials before it, so only its new ones average scatter out.
    scatter = scatter * trials / (trials - belief.trials) / campaign.size
    scatter.diagonal().add_((campaign.noise_multiplier / campaign.size) ** 2 + _FLOOR)
    weighted = torch.cholesky_solve(operator, torch.linalg.cholesky(scatter))
    precision = belief.precision + operator.mT @ weighted
    mean = weighted.new_tensor(released).clamp(-_LARGEST, _LARGEST)
    score = belief.score + mean @ weighted
    found = posterior(features, HYPERPRIOR, precision, score)
    decoded = found.coefficients, found.trust, found.relevance
    return Belief(precision, score, *decoded, synthetic, trials)


def _initial_designs(campaign: PublicContext, reference: Tensor) -> Tensor:
    """Return the synthetic sites' initial trials, `sites x n x d`."""
    if campaign.domain.points is not None:
        # A sample stands for a long list, which would take seconds to search.
        campaign = replace(campaign, domain=copy.copy(campaign.domain))
        campaign.domain.points = reference
    X = torch.empty(_SYNTHETIC, 0, campaign.domain.dim, dtype=torch.float64)
    for step in range(min(campaign.initial, _MAX_TRIALS)):
        sites = SiteBatch(
            X=X,
            Y=X.new_zeros(X.shape[:-1]),
            campaign=campaign,
            names=[f"imagined {number}" for number in range(_SYNTHETIC)],
            numbers=torch.arange(_SYNTHETIC),
        )
        points = starting_point(sites)
        if step < len(campaign.starts):
            points = campaign.starts[step].closest(points)
        X = torch.cat([X, points[:, None]], -2)
    return X


def _continued(belief: Belief, features: Features, trials: int) -> Tensor:
    """Give the synthetic sites further trials, where the function so far is high."""
    done = belief.synthetic.shape[-2]
    if done >= trials:
        return belief.synthetic
    values = features(features.reference)
    heights = values @ belief.coefficients
    chances = (_GREED * heights / heights.std(correction=0).clamp_min(1e-12)).softmax(0)
    levels = keyed.uniform(("imagined", done), _SYNTHETIC, trials - done)
    chosen = torch.searchsorted(chances.cumsum(0)[:-1], levels)
    return torch.cat([belief.synthetic, values[chosen]], -2)


def _response(features: Features, synthetic: Tensor) -> tuple[Tensor, Tensor]:
    """Return the map from θ to a mean update, and an update's covariance, `K x K`."""
    count, trials, _ = synthetic.shape
    directions = whitened(features, synthetic).flatten(0, 1)
    operator = directions.mT @ synthetic.flatten(0, 1) / count
    scatter = directions.mT @ directions
    # An update has norm 1, and n standardised scores have norm √(n − 1).
    return (
        operator / math.sqrt(max(trials - 1, 1)),
        scatter / scatter.trace().clamp_min(1e-12),
    )
