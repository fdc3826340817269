"""A batch of sites' GPs, whose hyperparameters are kept between trials."""

import math
from collections.abc import Callable, Hashable
from typing import TypeVar

import torch
from torch import Tensor

from fedbotorch.methods.sites import Sites
from fedbotorch.models.gp import SharedPriorGP

ModelT = TypeVar("ModelT", bound=SharedPriorGP)
Targets = Callable[[Sites, int], tuple[Tensor, Tensor | None]]
"""From sites and a count to those trials' targets and doubts, `b x [k x] count`."""
# Hyperparameters are fitted again whenever the trials have grown by this factor.
_REFIT_GROWTH = 1.1


def fitted(
    sites: Sites,
    key: str,
    targets: Targets,
    kind: Callable[..., ModelT],
    version: Hashable = None,
) -> ModelT:
    """One batched model of the finished trials, whose fit is cached under `key`.

    Its hyperparameters come from the first `_fitted_count(n)` trials alone. The cache
    thus saves time and changes no result.
    """

    def model(batch: Sites, count: int, logs: Tensor | None) -> ModelT:
        X, (Y, doubt) = batch.X[:, :count], targets(batch, count)
        if doubt is not None:
            doubt = (doubt * Y.var(-1, keepdim=True, correction=0))[..., None]
        X = X if Y.ndim == 2 else X[:, None]
        return kind(X, Y[..., None], train_Yvar=doubt, hyperparameters=logs)

    count = _fitted_count(sites.finished)
    # Each trial revises the earlier estimates and ranks.
    is_settled = sites.doubt is None and sites.objectives is None
    stamp = (count, version, None if is_settled else sites.finished)
    stale = torch.tensor([cache.get(key, [None])[0] != stamp for cache in sites.caches])
    if stale.any():
        refitting = sites.select(stale)
        fit = model(refitting, count, None)
        for cache, logs in zip(refitting.caches, fit.hyperparameters, strict=True):
            cache[key] = (stamp, logs)
        if count == sites.finished and stale.all():
            return fit
    logs = torch.stack([cache[key][1] for cache in sites.caches])
    return model(sites, sites.finished, logs)


def with_pending(model: ModelT, sites: Sites) -> ModelT:
    """Pending points enter at the posterior mean, so the search looks elsewhere."""
    if sites.step == sites.finished:
        return model
    pending = sites.taken[:, sites.finished :]
    pending = pending if len(model.batch_shape) == 1 else pending[:, None]
    believed, _ = model.marginals()(pending)
    return model.condition_on_observations(pending, believed[..., None])


def _fitted_count(finished: int) -> int:
    count = 1
    while (following := max(count + 1, math.floor(count * _REFIT_GROWTH))) <= finished:
        count = following
    return count
