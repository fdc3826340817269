"""A site's own Gaussian process, with a bowl and a tilt over the ranges."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear

from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP

# The spreads of a bowl over all ranges and of a tilt along them, in standard deviations
# of the site's scores.
_BOWL_STD, _TILT_STD = 0.2, 0.7
# Beside a prior the tilt is smaller, or it would absorb the evidence against the prior.
_TILT_STD_BESIDE_PRIOR = 0.4
# The prior guides a site not at all below the first estimate of β, and fully above the
# second.
_DOUBTED, _CONFIRMED = 0.25, 0.6


class GuidedGP(SharedPriorGP):
    """A `SharedPriorGP` that also learns whether the ranges' middles or ends are good.

    Args:
        graded: 1.0 for the columns that have values between their ends, `d`.
    """

    _slope, _slope_std = 0.7, 0.8

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        prior: Surface | None,
        *,
        graded: Tensor,
        **options: Tensor | None,
    ) -> None:
        # About its middle, a uniform column has variance 1/12, and its square 1/180.
        count = max(ranges := graded.sum().item(), 1)
        self._graded = graded
        tilt = _TILT_STD if prior is None else _TILT_STD_BESIDE_PRIOR
        self._tilts = tilt * math.sqrt(12 / count) * graded
        # These give two regressors from the squares: a constant, and the bowl.
        curvature = _BOWL_STD * math.sqrt(180 / count)
        self._curvatures = graded.new_tensor([[0], [-curvature]]) * graded
        self._heights = graded.new_tensor([1, curvature * ranges / 12])
        super().__init__(train_X, train_Y, prior, **options)

    def first(self, **options: Any) -> Self:
        return super().first(graded=self._graded, **options)

    def guidance(self) -> Tensor:
        """Return the agreement, lowered where the estimate of β is low."""
        _, weights, trend = self._factors
        learned = self._slope_std * (trend[..., -1:] * weights).sum(-2)
        slope = self._slope * self.agreement + learned
        borne_out = (slope - _DOUBTED) / (_CONFIRMED - _DOUBTED)
        return self.agreement * borne_out.clamp(0, 1)

    def marginals_and_prior(self) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
        """Return `marginals`, with the prior, or 0 without one, as a third value."""
        conditional, signal = self._conditional(), self._signal[..., 0]

        def marginals(X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            mean, trend, explained = conditional(X)
            heights = trend[..., -1] / self._slope_std
            return mean, self._std(signal, trend, explained), heights

        return marginals

    def _trend(self, X: Tensor) -> Tensor:
        centred = X - 0.5
        shapes = linear(centred.square(), self._curvatures.to(X), self._heights.to(X))
        return torch.cat([centred * self._tilts.to(X), shapes, self._shared(X)], -1)

    def _shared(self, X: Tensor) -> Tensor:
        """Return the regressors that come from other sites, with the prior last."""
        if self.prior is None:
            return torch.zeros_like(X[..., :1])
        return self._slope_std * self.prior(X)[..., None]
