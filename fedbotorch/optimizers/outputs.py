"""The search under limits, or for several objectives: a GP for each output."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fedbotorch.acquisition.hypervolume import log_volume_gain
from fedbotorch.acquisition.improvement import log_improvement
from fedbotorch.models.base import Surface
from fedbotorch.models.guided import GuidedGP
from fedbotorch.models.merit import centred, softened
from fedbotorch.models.scores import warped
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.optimizers.surrogates import (
    fitted,
    impute_failures,
    stated_noise_var,
    with_pending,
)
from fedbotorch.space.encoded import graded_columns

# A margin that is not known enters as a slight breach, with this noise variance.
_UNKNOWN, _UNKNOWN_NOISE_VAR = -0.01, 1e3


class OutputModels:
    """The sites' GPs of each objective, and of the margin inside each limit."""

    def __init__(self, sites: SiteBatch) -> None:
        assert sites.objectives is not None
        self._objectives = sites.objectives.shape[-1]
        self._mask = sites.incumbent_mask
        graded = graded_columns(sites.campaign.domain)
        kind = partial(GuidedGP, prior=None, graded=graded)
        self._model = with_pending(fitted(sites, "outputs", _targets, kind), sites)
        self._marginals = self._model.marginals()

    def log_chance(self, X: Tensor) -> Tensor:
        """Return the log chance of meeting all limits at `[b x] c x d`, as `b x c`."""
        return self._log_chance(*self._marginals(X.unsqueeze(-3)))

    def improvement(self) -> Surface:
        """Return the log of the expected improvement, weighted by feasibility."""
        count, gain = self._objectives, self._gain()

        def surface(X: Tensor) -> Tensor:
            mean, std = self._marginals(X.unsqueeze(-3))
            log_gain = gain(mean[:, :count].mT, std[:, :count].mT)
            return log_gain + self._log_chance(mean, std)

        return surface

    def _gain(self) -> Callable[[Tensor, Tensor], Tensor]:
        scores = self._model.fitted_values()[:, : self._objectives].mT
        meets = (self._model.train_Y[:, self._objectives :, :, 0] >= 0).all(1)
        meets = meets if self._mask is None else meets & self._mask
        if self._objectives > 1:
            return log_volume_gain(scores, meets)
        # Until a trial meets the limits, any that does is an improvement.
        floor = scores.amin(1, keepdim=True) - self._model.scale[:, :1]
        best = scores.where(meets[..., None], floor).amax(1, keepdim=True)
        return lambda mean, std: log_improvement(mean, std, best)[..., 0]

    def _log_chance(self, mean: Tensor, std: Tensor) -> Tensor:
        return torch.special.log_ndtr((mean / std)[:, self._objectives :]).sum(1)


def _targets(sites: SiteBatch, count: int) -> tuple[Tensor, Tensor]:
    assert sites.objectives is not None
    assert sites.margins is not None
    scores, added = impute_failures(sites.X[:, :count], sites.objectives[:, :count])
    scores, margins = scores.mT, sites.margins[:, :count].mT
    scaled = warped(scores) if scores.shape[1] == 1 else centred(scores)
    targets = torch.cat([scaled, softened(margins)], 1)
    noise_var = _UNKNOWN_NOISE_VAR * targets.isnan().to(targets)
    stated = None
    if sites.sem is not None:
        own, sem = sites.objectives[:, :count, 0], sites.sem[:, :count]
        stated = stated_noise_var(own, sem, scaled[:, 0])
    for each in (sites.noise_var, added, stated):
        if each is not None:
            noise_var[:, : scores.shape[1]] += each[:, None, :count]
    return targets.nan_to_num(_UNKNOWN), noise_var
