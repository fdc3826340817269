"""How the shared function steers a site: in its model, and in its acquisition."""

import math
from typing import Self

import torch
from torch import Tensor

from fedbotorch.acquisition.improvement import log_improvement
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP

# The mean and the spread of each trend's coefficient, in standard deviations of the
# site's scores. Trials seek out good points, so the rest of the space lies below them.
_LEVEL, _LEVEL_STD = -0.6, 1.0
_BOWL, _BOWL_STD = 0.08, 0.2
_SLOPE, _SLOPE_STD = 0.7, 0.8
# What one standard deviation of the prior adds to the log of the improvement.
_BONUS = 1.3


class GuidedGP(SharedPriorGP):
    """A `SharedPriorGP` that also learns whether the middle of the ranges is good.

    Args:
        graded: 1.0 for the columns that have a middle, `d`.
    """

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        prior: Surface | None,
        *,
        graded: Tensor,
        hyperparameters: Tensor | None = None,
    ) -> None:
        # A uniform column's square about its middle has mean 1/12 and variance 1/180.
        self._graded = graded
        self._curvatures = -graded * math.sqrt(180 / max(graded.sum().item(), 1))
        self._height = -self._curvatures.sum().item() / 12
        super().__init__(train_X, train_Y, prior, hyperparameters=hyperparameters)

    def first(self) -> Self:
        return self._first(graded=self._graded)

    def guided_improvement(self) -> Surface:
        """Log expected improvement, plus a bonus where the prior is high.

        That weighs the improvement by a belief about the optimum, as πBO does
        (Hvarfner et al., 2022).
        """
        conditional, best = self._conditional(), self.fitted_values().amax(-1, True)
        bonus, signal = self.agreement * (_BONUS / _SLOPE_STD), self._signal[..., 0]

        def surface(X: Tensor) -> Tensor:
            mean, trend, explained = conditional(X)
            std = self._std(signal, trend, explained)
            return log_improvement(mean, std, best).addcmul(bonus, trend[..., -1])

        return surface

    def _trend(self, X: Tensor) -> tuple[Tensor, Tensor]:
        bowl = (X - 0.5).square() @ self._curvatures.to(X) + self._height
        shape = torch.zeros_like(bowl) if self.prior is None else self.prior(X)
        mean = (_BOWL * bowl + _LEVEL).addcmul(self.agreement, shape, value=_SLOPE)
        level = torch.full_like(bowl, _LEVEL_STD)
        trend = torch.stack([level, _BOWL_STD * bowl, _SLOPE_STD * shape], -1)
        return mean[..., None], trend
