"""The posterior of the function that sites have in common, f = ψ·θ.

It is in standard deviations of a site's scores. Each method turns what was released
into a Gaussian likelihood of θ.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch import keyed
from fedbotorch.sharing.features import Features

# The spread of the log of the function's variance, and the draws from a hyperprior.
_SIGNAL_SPREAD, _DRAWS = 0.5, 32
# The log odds that the sites are related, before any release.
_LOG_ODDS = 1.0
# Trust fades where the expected signal is below this, in units of the noise's variance.
_FAINT = 0.3


class Hyperprior(NamedTuple):
    """What is expected of θ before any release.

    Attributes:
        signal: The function's median variance.
        relevance_spread: The spread of the log of how much a parameter matters.
        hump: A number that matters is more often best inside its range than at its
            bounds. This is the mean of its hump's coefficient, in standard deviations.
        bowl_std: The spread of the bowl's coefficient.
    """

    signal: float
    relevance_spread: float
    hump: float
    bowl_std: float

    def draws(self, features: Features) -> tuple[Tensor, Tensor]:
        """Draw each parameter's log relevance, and θ's standard deviations."""
        draws = keyed.sobol(("relevance",), _DRAWS, features.uses.shape[-1] + 1)
        normals = torch.special.ndtri(draws.clamp(1e-3, 1 - 1e-3))
        relevance = self.relevance_spread * normals[:, 1:]
        variances = features.variances[:-1] * (relevance @ features.uses[:-1].mT).exp()
        signal = self.signal * (_SIGNAL_SPREAD * normals[:, :1]).exp()
        stds = (signal * variances / variances.sum(-1, keepdim=True)).sqrt()
        return relevance, pad(stds, (0, 1), value=self.bowl_std)


class Posterior(NamedTuple):
    """What a likelihood says about θ, averaged over a hyperprior.

    Attributes:
        coefficients: θ's mean if the sites are related, `K`.
        related: The chance that they are.
        trust: That chance, lowered if the noise could hide the answer.
        relevance: The mean of the log of how much each parameter matters.
        variances: The mean of θ's prior variances, `K`.
    """

    coefficients: Tensor
    related: Tensor
    trust: Tensor
    relevance: Tensor
    variances: Tensor


def posterior(
    features: Features, hyperprior: Hyperprior, precision: Tensor, score: Tensor
) -> Posterior:
    """Weigh a likelihood against each draw of the hyperprior.

    Args:
        precision: The likelihood's precision, `K x K`.
        score: The gradient of its log at θ = 0, `K`.
    """
    relevance, stds = hyperprior.draws(features)
    means = hyperprior.hump * features.humps * stds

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
    return Posterior(
        coefficients=weights @ (means + stds * u),
        related=related,
        trust=related * (power / (power + _FAINT)).sqrt(),
        relevance=weights @ relevance - relevance.mean(0),
        variances=weights @ stds.square(),
    )
