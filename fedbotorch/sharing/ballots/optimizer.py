"""How a site chooses its trials once its public settings are done."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch.acquisition.improvement import expected_improvement
from fedbotorch.models.base import Surface
from fedbotorch.models.guided import GuidedGP
from fedbotorch.optimizers import Optimizer, PublicContext, SiteBatch
from fedbotorch.optimizers.outputs import OutputModels
from fedbotorch.optimizers.search import best_point
from fedbotorch.optimizers.surrogates import score_model
from fedbotorch.sharing.ballots.decoding import Prior, decoded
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
        regressors: A map from `... x d` to `... x K`, with standard normal weights.
    """

    _slope, _slope_std = 1.25, 0.7

    def __init__(
        self, *data: Any, regressors: Callable[[Tensor], Tensor], **options: Any
    ) -> None:
        self._regressors = regressors
        super().__init__(*data, **options)

    def first(self, **options: Any) -> Self:
        return super().first(regressors=self._regressors, **options)

    def _trend(self, X: Tensor) -> Tensor:
        return torch.cat([self._regressors(X), super()._trend(X)], -1)


@dataclass(frozen=True)
class BallotOptimizer(Optimizer):
    """Expected improvement on a `BallotGP`, weighted by the prior as in πBO."""

    def surrogate(self, sites: SiteBatch) -> BallotGP:
        default = _before_any_ballot(sites.campaign)
        model = score_model(
            replace(sites, prior=sites.prior or default),
            BallotGP,
            graded=graded_columns(sites.campaign.domain),
            regressors=getattr(sites.prior, "regressors", default.regressors),
        )
        assert isinstance(model, BallotGP)
        return model

    def suggest(self, sites: SiteBatch) -> Tensor:
        model = self.surrogate(sites)
        with torch.inference_mode():
            X = best_point(sites, _acquisition(sites, model))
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
    costs = graded * (_CORNER_COST * fading / math.sqrt(ranges) if ranges > _FEW else 0)
    if sites.objectives is None:
        improvement = expected_improvement(model, sites.incumbent_mask, _EXPLORATION)
    else:
        # A front, or the edge of a limit, often reaches into the corners.
        improvement, costs = OutputModels(sites).improvement(), 0 * costs

    def surface(X: Tensor) -> Tensor:
        bonus = weight * prior(X).clamp_max(ceiling)
        return improvement(X) + bonus - (2 * X - 1).square() @ costs

    return surface


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _before_any_ballot(campaign: PublicContext) -> Prior:
    points = torch.empty(0, 2, campaign.domain.dim, dtype=torch.float64)
    return decoded(campaign, points, torch.empty(0, dtype=torch.long))
