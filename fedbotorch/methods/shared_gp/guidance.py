"""How the shared function steers a site: in its model, and in its acquisition."""

import math
from typing import Self

import torch
from torch import Tensor

from fedbotorch.acquisition.improvement import log_unit_improvement
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP

# The mean and the spread of each trend's coefficient, in standard deviations of the
# site's scores. Trials seek out good points, so the rest of the space lies below them.
_LEVEL, _LEVEL_STD = -0.75, 1.0
_BOWL, _BOWL_STD = 0.08, 0.13
_SLOPE, _SLOPE_STD = 0.62, 0.55
# What the prior adds to the log of the improvement after `_BONUS_TRIALS` trials. It
# fades with the root of their number.
_BONUS, _BONUS_TRIALS, _FADE = 1.65, 8, 0.5
_CORNER = 0.11
_CAUTION = 0.7


class GuidedGP(SharedPriorGP):
    """A `SharedPriorGP` that also learns whether the middle of the ranges is good.

    Args:
        graded: 1.0 for the columns that have a middle, `d`.
    """

    _agreement_log_odds, _log_odds_per_trial = 2.2, 0.5

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        prior: Surface | None,
        *,
        graded: Tensor,
        hyperparameters: Tensor | None = None,
    ) -> None:
        # The bowl has mean 0 and variance 1 over the unit cube.
        count = graded.sum().item()
        self._weights = graded * -math.sqrt(45 * 4 / max(count, 1))
        self._height = math.sqrt(45 * count) / 6
        self._graded = graded
        super().__init__(train_X, train_Y, prior, hyperparameters=hyperparameters)

    def first(self) -> Self:
        return self._first(graded=self._graded)

    def _trend(self, X: Tensor) -> tuple[Tensor, Tensor]:
        bowl = (X - 0.5).square() @ self._weights.to(X) + self._height
        shape = torch.zeros_like(bowl) if self.prior is None else self.prior(X)
        mean = (_SLOPE * self.agreement * shape).add(bowl, alpha=_BOWL) + _LEVEL
        columns = [
            torch.full_like(bowl, _LEVEL_STD),
            _BOWL_STD * bowl,
            _SLOPE_STD * shape,
        ]
        return mean[..., None], torch.stack(columns, -1)

    def guided_improvement(self) -> Surface:
        """Log expected improvement, plus a bonus where the prior is high."""
        conditional, signal = self._conditional(), self._signal[..., 0]
        best = self.fitted_values().amax(-1, keepdim=True)
        fading = (_BONUS_TRIALS / self.train_X.shape[-2]) ** _FADE
        bonus = _BONUS / _SLOPE_STD * fading * self.agreement
        scale = _CAUTION * self.scale

        def surface(X: Tensor) -> Tensor:
            mean, trend, explained = conditional(X)
            variance = (
                signal
                + torch.linalg.vecdot(trend, trend)
                - torch.linalg.vecdot(explained, explained)
            )
            std = scale * variance.clamp_min(1e-12).sqrt()
            improvement = std.log() + log_unit_improvement((mean - best) / std)
            return improvement.addcmul(bonus, trend[..., 2]).add(
                trend[..., 1], alpha=_CORNER / _BOWL_STD
            )

        return surface
