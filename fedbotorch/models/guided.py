"""A site's own Gaussian process under the shared GP."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP

# The prior's coefficient at full agreement, its spread, and that of the bowl's, all in
# standard deviations of the site's scores.
_SLOPE, _SLOPE_STD, _BOWL_STD = 0.7, 0.8, 0.2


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
        scale = _BOWL_STD * math.sqrt(180 / max(graded.sum().item(), 1))
        self._graded, self._curvatures = graded, -scale * graded
        self._height = -self._curvatures.sum().item() / 12
        super().__init__(train_X, train_Y, prior, hyperparameters=hyperparameters)

    def first(self) -> Self:
        return self._first(graded=self._graded)

    def marginals_and_guide(self) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
        """As `marginals`, and third the prior times the site's agreement with it."""
        conditional, signal = self._conditional(), self._signal[..., 0]
        weight = self.agreement / _SLOPE_STD

        def marginals(X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            mean, trend, explained = conditional(X)
            return mean, self._std(signal, trend, explained), weight * trend[..., -1]

        return marginals

    def _trend(self, X: Tensor) -> tuple[Tensor, Tensor]:
        bowl = (X - 0.5).square() @ self._curvatures.to(X) + self._height
        shape = torch.zeros_like(bowl) if self.prior is None else self.prior(X)
        trend = torch.stack([torch.ones_like(bowl), bowl, _SLOPE_STD * shape], -1)
        return (_SLOPE * self.agreement * shape)[..., None], trend
