"""From the released means to the function that the sites have in common.

That function is f = ψ·θ, in standard deviations of a site's scores. A released mean is
nearly linear in θ and its noise is known, so each round adds a Gaussian likelihood.
Imagined sites, which use no one's data, give the linear map.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch import keyed
from fedbotorch.methods.shared_gp.design import starting_point
from fedbotorch.methods.shared_gp.features import Features
from fedbotorch.methods.shared_gp.summary import whitened
from fedbotorch.methods.sites import Campaign, Sites

# How many sites are imagined, and the most trials of each. More change little.
_IMAGINED, _MAX_TRIALS = 128, 24
# How strongly their later trials follow the function so far.
_GREED = 2.5
# The common function's expected variance, and the spread of its log.
_SIGNAL, _SIGNAL_SPREAD = 0.4, 0.5
# The spread of the log of how much a parameter matters, and the draws of it.
_RELEVANCE_SPREAD, _DRAWS = 0.8, 32
# A number that matters is more often best inside its range than at its bounds. This is
# the mean of its hump's coefficient, in standard deviations.
_HUMP = 0.65
_BOWL_STD = 0.15
# The log odds that the sites are related, before any release.
_LOG_ODDS = 1.0
# Trust fades where the expected signal is below this, in units of the noise's variance.
_FAINT = 0.3
# A floor under the noise's variance, for federations without privacy.
_FLOOR = 1e-6
# No server releases more than this. The limit keeps a damaged number from overflowing.
_LARGEST = 1e9


class Belief(NamedTuple):
    """What the rounds so far say about θ.

    Attributes:
        precision: The likelihood's precision, `K x K`.
        score: Its log's gradient at θ = 0, `K`.
        coefficients: The posterior mean, if the sites are related, `K`.
        trust: The chance that they are, less where the releases could hardly show it.
        relevance: The posterior mean of the log of how much each parameter matters.
        imagined: The features of the imagined sites' trials, `sites x n x K`.
        trials: How many trials the latest round summarised.
    """

    precision: Tensor
    score: Tensor
    coefficients: Tensor
    trust: Tensor
    relevance: Tensor
    imagined: Tensor
    trials: int


def before_any_round(campaign: Campaign, features: Features) -> Belief:
    zeros = torch.zeros_like(features.variances)
    return Belief(
        precision=zeros.diag(),
        score=zeros,
        coefficients=zeros,
        trust=zeros.sum(),
        relevance=zeros @ features.uses,
        imagined=features(_initial_designs(campaign, features.reference)),
        trials=0,
    )


def updated(
    belief: Belief,
    campaign: Campaign,
    features: Features,
    round_: int,
    released: Sequence[float],
) -> Belief:
    """`belief` and the mean that a later round released."""
    trials = campaign.schedule[round_]
    imagined = _continued(belief, features, min(trials, _MAX_TRIALS))
    operator, scatter = _response(features, imagined[:, :trials])
    # A round repeats the trials before it, so only its new ones average scatter out.
    scatter = scatter * trials / (trials - belief.trials) / campaign.size
    scatter.diagonal().add_((campaign.noise_multiplier / campaign.size) ** 2 + _FLOOR)
    weighted = torch.cholesky_solve(operator, torch.linalg.cholesky(scatter))
    precision = belief.precision + operator.mT @ weighted
    mean = weighted.new_tensor(released).clamp(-_LARGEST, _LARGEST)
    score = belief.score + mean @ weighted
    found = posterior(features, precision, score)
    return Belief(precision, score, *found, imagined, trials)


def _initial_designs(campaign: Campaign, reference: Tensor) -> Tensor:
    """The imagined sites' initial trials, `sites x n x d`."""
    if campaign.domain.points is not None:
        # A sample stands for a long list, which would take seconds to search.
        campaign = replace(campaign, domain=copy.copy(campaign.domain))
        campaign.domain.points = reference
    X = torch.empty(_IMAGINED, 0, campaign.domain.dim, dtype=torch.float64)
    for step in range(min(campaign.initial, _MAX_TRIALS)):
        sites = Sites(
            X=X,
            Y=X.new_zeros(X.shape[:-1]),
            campaign=campaign,
            names=[f"imagined {number}" for number in range(_IMAGINED)],
            numbers=torch.arange(_IMAGINED),
            caches=(),
        )
        points = starting_point(sites)
        if step < len(campaign.starts):
            points = campaign.starts[step].closest(points)
        X = torch.cat([X, points[:, None]], -2)
    return X


def _continued(belief: Belief, features: Features, trials: int) -> Tensor:
    """The imagined sites, with further trials where the function so far is high."""
    done = belief.imagined.shape[-2]
    if done >= trials:
        return belief.imagined
    values = features(features.reference)
    heights = values @ belief.coefficients
    chances = (_GREED * heights / heights.std(correction=0).clamp_min(1e-12)).softmax(0)
    levels = keyed.uniform(("imagined", done), _IMAGINED, trials - done)
    chosen = torch.searchsorted(chances.cumsum(0)[:-1], levels)
    return torch.cat([belief.imagined, values[chosen]], -2)


def _response(features: Features, imagined: Tensor) -> tuple[Tensor, Tensor]:
    """The map from θ to a site's mean update, and the update's covariance, `K x K`."""
    count, trials, _ = imagined.shape
    directions = whitened(features, imagined).flatten(0, 1)
    operator = directions.mT @ imagined.flatten(0, 1) / count
    scatter = directions.mT @ directions
    # An update has norm 1, and n standardised scores have norm √(n − 1).
    return (
        operator / math.sqrt(max(trials - 1, 1)),
        scatter / scatter.trace().clamp_min(1e-12),
    )


def drawn_priors(features: Features) -> tuple[Tensor, Tensor]:
    """Draws of each parameter's log relevance, and of θ's standard deviations."""
    draws = keyed.sobol(("relevance",), _DRAWS, features.uses.shape[-1] + 1)
    normals = torch.special.ndtri(draws.clamp(1e-3, 1 - 1e-3))
    relevance = _RELEVANCE_SPREAD * normals[:, 1:]
    variances = features.variances[:-1] * (relevance @ features.uses[:-1].mT).exp()
    signal = _SIGNAL * (_SIGNAL_SPREAD * normals[:, :1]).exp()
    stds = (signal * variances / variances.sum(-1, keepdim=True)).sqrt()
    return relevance, pad(stds, (0, 1), value=_BOWL_STD)


def posterior(
    features: Features, precision: Tensor, score: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A `Belief`'s coefficients, trust and relevance, averaged over drawn priors."""
    relevance, stds = drawn_priors(features)
    means = _HUMP * features.humps * stds

    # With θ = means + stds·u, u is standard normal a priori.
    pull = score - means @ precision
    inner = stds[:, :, None] * precision * stds[:, None, :]
    inner.diagonal(dim1=-2, dim2=-1).add_(1)
    root = torch.linalg.cholesky(inner)
    u = torch.cholesky_solve((stds * pull)[..., None], root)[..., 0]
    # Each draw's log evidence, against sites that have nothing in common.
    evidence = (means * (score + pull) + stds * pull * u).sum(-1) / 2
    evidence -= root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    weights = evidence.softmax(0)
    related = (evidence.logsumexp(0) - math.log(_DRAWS) + _LOG_ODDS).sigmoid()
    power = (stds.square() @ precision.diagonal()).mean()
    trust = related * (power / (power + _FAINT)).sqrt()
    return weights @ (means + stds * u), trust, weights @ relevance - relevance.mean(0)
