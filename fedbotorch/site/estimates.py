"""What a site's model expects of a setting, in the user's units."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fedbotorch.estimate import Estimate
from fedbotorch.optimizers import Optimizer, SiteBatch
from fedbotorch.optimizers.surrogates import interpolated

# The posterior is carried back through the warp at this many quantiles.
_QUANTILES = 200


def of_each_objective(
    optimizer: Optimizer, site: SiteBatch, x: Tensor
) -> list[Estimate]:
    """Return the posterior of each score at the point `x`, higher being better."""
    if site.objectives is None:
        return [_of_score(optimizer, site, x)]
    # The prior describes all objectives and limits together, so it is left out.
    plain = replace(site, objectives=None, margins=None, prior=None)
    return [
        _of_score(optimizer, replace(plain, Y=scores, caches=[{}]), x)
        for scores in site.objectives.unbind(-1)
    ]


@torch.no_grad()
def _of_score(optimizer: Optimizer, site: SiteBatch, x: Tensor) -> Estimate:
    is_known = site.Y[0].isfinite()
    if len((scores := site.Y[0, is_known]).unique()) < 2:
        # Equal scores give the model no scale, so only stated errors can.
        sem = scores.new_zeros(1) if site.sem is None else site.sem[0, is_known]
        error = sem.norm().item() / len(scores) if sem.all() else math.nan
        return Estimate(scores.mean().item(), error)
    model = optimizer.surrogate(site)
    mean, std = model.marginals()(x[None, None])
    levels = (torch.arange(_QUANTILES).to(x) + 0.5) / _QUANTILES
    heights = mean[0] + std[0] * torch.special.ndtri(levels)
    values = interpolated(model.train_Y[0, is_known, 0], scores, heights)
    return Estimate(values.mean().item(), values.std().item())
