"""The built-in GPs of a batch of sites, with hyperparameters kept between trials."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.scores import warped
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.space.encoded import distances

Targets = Callable[[SiteBatch, int], tuple[Tensor, Tensor | None]]
"""Gives the targets and the noise variances of the first n trials, `b x [k x] n`."""

# Hyperparameters are fitted again whenever the trials have grown by this factor.
_REFIT_GROWTH = 1.1
# A failure is confirmed by another among this many nearest trials.
_NEIGHBOURS = 2
# The noise variance of an imputed score, relative to the variance of the scores.
_IMPUTED_NOISE_VAR = 0.3
# A score with this much noise already says nothing, and more could overflow.
_MAX_STATED_NOISE_VAR = 1e6


def score_model(
    sites: SiteBatch, kind: type[SharedPriorGP] = SharedPriorGP, **options: Any
) -> SharedPriorGP:
    """Return the sites' GPs of their warped scores, with their prior."""
    build = partial(kind, prior=sites.prior, **options)
    model = fitted(sites, kind.__name__, warped_scores, build, sites.prior_version)
    return with_pending(model, sites)


def success_model(sites: SiteBatch) -> SharedPriorGP:
    """Return the sites' GPs of whether a trial succeeds."""

    def successes(batch: SiteBatch, count: int) -> tuple[Tensor, None]:
        scores, _ = impute_failures(batch.X[:, :count], batch.Y[:, :count, None])
        return scores[..., 0].isfinite().to(batch.Y), None

    return fitted(sites, "successes", successes, partial(SharedPriorGP, prior=None))


def warped_scores(sites: SiteBatch, count: int) -> tuple[Tensor, Tensor | None]:
    """Return the first `count` scores as the models see them, and their noise."""
    scores, noise_var = impute_failures(sites.X[:, :count], sites.Y[:, :count, None])
    if sites.noise_var is not None:
        noise_var = sites.noise_var[:, :count] + (0 if noise_var is None else noise_var)
    targets = warped(scores[..., 0])
    # With limits, `Y` is not on the scale of the stated errors.
    if sites.sem is not None and sites.objectives is None:
        stated = stated_noise_var(sites.Y[:, :count], sites.sem[:, :count], targets)
        noise_var = stated + (0 if noise_var is None else noise_var)
    return targets, noise_var


def stated_noise_var(scores: Tensor, sem: Tensor, targets: Tensor) -> Tensor:
    """Carry the standard errors of scores over to their warped targets, all `b x n`.

    Returns:
        Their variances, relative to the variance of the targets.
    """
    noise_var = torch.zeros_like(scores)
    for row, known in enumerate(scores.isfinite()):
        own, error, heights = scores[row, known], sem[row, known], targets[row, known]
        if len(own.unique()) > 1 and targets[row].var() > 0:
            ends = torch.stack([own - error, own + error]).clamp(own.min(), own.max())
            rise = _interpolated(own, heights, ends).diff(dim=0)[0]
            slopes = (rise / ends.diff(dim=0)[0]).nan_to_num(0.0)
            spread = targets[row].var(correction=0)
            noise_var[row, known] = (slopes * error).square() / spread
    return noise_var.clamp_max(_MAX_STATED_NOISE_VAR)


def _interpolated(xs: Tensor, ys: Tensor, points: Tensor) -> Tensor:
    """Evaluate the line through two or more points of a rising map."""
    distinct, places = xs.unique(return_inverse=True)
    ys = torch.zeros_like(distinct).scatter(0, places, ys)
    left = (torch.searchsorted(distinct, points) - 1).clamp_min(0)
    return ys[left] + (points - distinct[left]) * (ys.diff() / distinct.diff())[left]


def impute_failures(X: Tensor, scores: Tensor) -> tuple[Tensor, Tensor | None]:
    """Give each lone failure the scores of its nearest trial, as it may be bad luck.

    Returns:
        The scores, `b x n x m`, and the noise variance that this adds to each trial,
        `b x n`, or None if no trial failed.
    """
    failed = scores[..., 0].isnan()
    if not failed.any() or X.shape[-2] < 2:
        return scores, None
    apart = distances(X, X) + X.new_full(X.shape[-2:-1], math.inf).diag()
    nearest = apart.argsort(stable=True)[..., : min(_NEIGHBOURS, X.shape[-2] - 1)]
    is_lone = failed & ~failed[:, None].take_along_dim(nearest, -1).any(-1)
    imputed = scores.take_along_dim(nearest[..., :1], -2).where(
        is_lone[..., None], scores
    )
    return imputed, _IMPUTED_NOISE_VAR * is_lone.to(X)


@torch.no_grad()
def fitted(
    sites: SiteBatch,
    key: str,
    targets: Targets,
    build: Callable[..., SharedPriorGP],
    version: Hashable = None,
) -> SharedPriorGP:
    """Return a batched model of the finished trials, whose fit is cached under `key`.

    Its hyperparameters come from the first `_fitted_count(n)` trials alone. The cache
    thus saves time and changes no result.
    """

    def model(batch: SiteBatch, count: int, logs: Tensor | None) -> SharedPriorGP:
        X, (Y, noise_var) = batch.X[:, :count], targets(batch, count)
        if noise_var is not None:
            noise_var = (noise_var * Y.var(-1, keepdim=True, correction=0))[..., None]
        X = X if Y.ndim == 2 else X[:, None]
        return build(X, Y[..., None], train_Yvar=noise_var, hyperparameters=logs)

    # A message may use a model on the CPU, and must not depend on a device's rounding.
    key, count = f"{key} on {sites.X.device}", _fitted_count(sites.finished)
    # With stopped trials or several outputs, a new trial changes the earlier targets.
    is_settled = sites.noise_var is None and sites.objectives is None
    stamp = (count, version, None if is_settled else sites.finished)
    # A new trial may also show that an earlier one diverged, or that it did not.
    stamps = [(stamp, failed) for failed in sites.Y[:, :count].isnan().tolist()]
    pairs = list(zip(sites.caches, stamps, strict=True))
    stale = torch.tensor([cache.get(key, [None])[0] != own for cache, own in pairs])
    if stale.any():
        fit = model(sites.select(stale), count, None)
        refitted = compress(pairs, stale.tolist())
        for (cache, own), logs in zip(refitted, fit.hyperparameters, strict=True):
            cache[key] = (own, logs)
        if count == sites.finished and stale.all():
            return fit
    logs = torch.stack([cache[key][1] for cache in sites.caches])
    return model(sites, sites.finished, logs)


@torch.no_grad()
def with_pending(model: SharedPriorGP, sites: SiteBatch) -> SharedPriorGP:
    """Condition on the pending points at their mean, as a Kriging believer does."""
    if (pending := sites.pending) is None:
        return model
    pending = pending if len(model.batch_shape) == 1 else pending[:, None]
    believed, _ = model.marginals()(pending)
    return model.condition_on_observations(pending, believed[..., None])


def _fitted_count(finished: int) -> int:
    count = 1
    while (following := max(count + 1, math.floor(count * _REFIT_GROWTH))) <= finished:
        count = following
    return count
