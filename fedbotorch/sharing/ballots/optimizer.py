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
from fedbotorch.space.encoded import graded_columns

# The gain in log improvement for each unit of the prior, times the root of the trials.
_BONUS = 2.8
# The loss for each range at its bound, times the root of their number. With no more
# than a few ranges, a search covers the corners anyway.
_CORNER_COST, _FEW = 0.7, 2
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
    prior, graded = model.prior, graded_columns(sites.campaign.domain)
    assert prior is not None
    bonus = _BONUS / math.sqrt(sites.finished) * model.agreement
    if sites.objectives is not None:
        gain = OutputModels(sites).improvement()
        return lambda X: gain(X) + bonus * prior(X)
    improvement = expected_improvement(model, sites.incumbent_mask, _EXPLORATION)
    ranges = graded.sum().item()
    costs = graded * (_CORNER_COST / math.sqrt(ranges) if ranges > _FEW else 0)
    return lambda X: improvement(X) + bonus * prior(X) - (2 * X - 1).square() @ costs


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _before_any_ballot(campaign: PublicContext) -> Prior:
    points = torch.empty(0, 2, campaign.domain.dim, dtype=torch.float64)
    return decoded(campaign, points, torch.empty(0, dtype=torch.long))
