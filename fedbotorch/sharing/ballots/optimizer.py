"""How a site chooses its trials once its public settings are done."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch.acquisition.improvement import incumbent, log_improvement
from fedbotorch.models.base import Surface
from fedbotorch.models.guided import GuidedGP
from fedbotorch.optimizers import Optimizer, PublicContext, SiteBatch
from fedbotorch.optimizers.outputs import OutputModels
from fedbotorch.optimizers.search import best_point
from fedbotorch.optimizers.surrogates import score_model
from fedbotorch.sharing.ballots.decoding import SLOPE_STD, Prior, decoded
from fedbotorch.space.encoded import graded_columns, reference_points

# The gain in log improvement for each unit of the prior, up to so many of its standard
# deviations. Over many ranges its noise adds up in corners, and a search would find
# those peaks. With fewer ranges the ceiling is higher.
_BONUS, _CEILING, _MANY = 2.8, 1.5, 12
# The loss for each range at its bound, times the root of their number. With no more
# than a few ranges, a search covers the corners anyway.
_CORNER_COST, _FEW = 2.0, 2
# The prior and that loss both narrow the search, so the GP's spread is widened.
_EXPLORATION = 1.25


class BallotGP(GuidedGP):
    """A `GuidedGP` that also knows where the ballots leave its prior uncertain.

    Args:
        decoded: Gives the regressors for that. As a rule it is also the prior.
    """

    _slope, _slope_std = 1.25, SLOPE_STD

    def __init__(self, *data: Any, decoded: Prior, **options: Any) -> None:
        self._decoded = decoded
        super().__init__(*data, **options)

    def first(self, **options: Any) -> Self:
        return super().first(decoded=self._decoded, **options)

    def _check_prior(self, X: Tensor) -> None:
        if self.prior is not self._decoded:
            super()._check_prior(X)

    def _shared(self, X: Tensor) -> Tensor:
        regressors = self._decoded.regressors(X)
        if self.prior is self._decoded:
            return regressors
        return torch.cat([regressors[..., :-1], super()._shared(X)], -1)


@dataclass(frozen=True)
class BallotOptimizer(Optimizer):
    """Expected improvement on a `BallotGP`, weighted by the prior as in πBO."""

    def surrogate(self, sites: SiteBatch) -> BallotGP:
        prior = sites.prior
        own = prior if isinstance(prior, Prior) else _before_any_ballot(sites.campaign)
        model = score_model(
            replace(sites, prior=prior or own),
            BallotGP,
            graded=graded_columns(sites.campaign.domain),
            decoded=own,
        )
        assert isinstance(model, BallotGP)
        return model

    def suggest(self, sites: SiteBatch) -> Tensor:
        with torch.inference_mode():
            X = best_point(sites, _acquisition(sites, self.surrogate(sites)))
        return X.clone()


def _acquisition(sites: SiteBatch, model: BallotGP) -> Surface:
    """Return the log improvement, with guidance that fades as the trials add up."""
    prior, domain = model.prior, sites.campaign.domain
    assert prior is not None
    fading = 1 / math.sqrt(sites.finished)
    weight = _BONUS * fading * model.agreement
    spread = getattr(prior, "spread", None)
    if spread is None:
        spread = prior(reference_points(domain)).std(correction=0).item()
    graded = graded_columns(domain)
    ranges = graded.sum().item()
    ceiling = _CEILING * spread * math.sqrt(max(1, _MANY / max(ranges, 1)))
    if sites.objectives is not None:
        # A front, or the edge of a limit, often reaches into the corners.
        improvement = OutputModels(sites).improvement()
        return lambda X: improvement(X) + weight * prior(X).clamp_max(ceiling)
    marginals = model.marginals_and_prior()
    best = incumbent(model, sites.incumbent_mask)

    def surface(X: Tensor) -> Tensor:
        mean, std, heights = marginals(X)
        improvement = log_improvement(mean, _EXPLORATION * std, best)
        return improvement.addcmul_(weight, heights.clamp_max(ceiling))

    if ranges <= _FEW:
        return surface
    costs = graded.to(sites.X) * (_CORNER_COST * fading / math.sqrt(ranges))
    return lambda X: surface(X) - (2 * X - 1).square() @ costs


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _before_any_ballot(campaign: PublicContext) -> Prior:
    points = torch.empty(0, 2, campaign.domain.dim, dtype=torch.float64)
    return decoded(campaign, points, torch.empty(0, dtype=torch.long))
