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

# The gain in log improvement for each unit of the prior after so many trials, and the
# power of the number of trials by which it fades.
_BONUS, _BONUS_TRIALS, _FADING = 1.5, 4, 0.75
# The loss in log improvement for each range at its bound. With no more than a few
# ranges, a search covers the corners anyway.
_CORNER_COST, _FEW = 0.3, 2


class BallotGP(GuidedGP):
    """A `GuidedGP` that also knows where the ballots leave its prior uncertain.

    Args:
        regressors: A map from `... x d` to `... x K`, with standard normal weights.
    """

    _slope = 1.1
    # The regressors take some of the variation, so the kernel's part is smoother.
    _lengthscale_shift = math.log(0.28 / 0.22)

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
    bonus = _BONUS * (_BONUS_TRIALS / sites.finished) ** _FADING * model.agreement
    if sites.objectives is not None:
        gain = OutputModels(sites).improvement()
        return lambda X: gain(X) + bonus * prior(X)
    improvement = expected_improvement(model, sites.incumbent_mask)
    costs = _CORNER_COST * graded * (graded.sum() > _FEW)
    return lambda X: improvement(X) + bonus * prior(X) - (2 * X - 1).square() @ costs


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _before_any_ballot(campaign: PublicContext) -> Prior:
    points = torch.empty(0, 2, campaign.domain.dim, dtype=torch.float64)
    return decoded(campaign, points, torch.empty(0, dtype=torch.long))
