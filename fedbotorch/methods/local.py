"""A site's own models, and its choice of a point: what every method builds on."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch.acquisition.improvement import (
    away_from_corners,
    expected_improvement,
)
from fedbotorch.acquisition.search import maximize
from fedbotorch.messages import Broadcast
from fedbotorch.methods.sites import Campaign, Sites
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.prior import BlendedPrior, TrustedPrior
from fedbotorch.models.scores import warped

ModelT = TypeVar("ModelT", bound=SharedPriorGP)
Releases = tuple[tuple[int, tuple[float, ...]], ...]
"""Broadcasts as the key of a cache: each one's round and its numbers."""
ACQUISITIONS = ("ei", "ts")
# Hyperparameters are fitted again whenever the trials have grown by this factor.
_REFIT_GROWTH = 1.1
# Large against any acquisition value, so that a likely failure is chosen last.
_FAILURE_PENALTY = 1e3
# A point is avoided where its chance of success is this far below the site's overall
# rate, and below the ceiling. So failures at random rule out no region.
_SUCCESS_MARGIN, _SUCCESS_CEILING = 0.1, 0.5


def local_model(
    sites: Sites,
    prior: Surface | None = None,
    version: Hashable = None,
    kind: Callable[..., ModelT] = SharedPriorGP,
) -> ModelT:
    """The sites' GPs of their warped scores. `version` must change with `prior`.

    Pending points enter at the posterior mean, so that the search looks elsewhere.
    """
    prior = sites.prior if prior is None else prior
    model = _fitted(sites, "scores", warped, partial(kind, prior=prior), version)
    if sites.step == sites.finished:
        return model
    believed, _ = model.marginals()(pending := sites.taken[:, sites.finished :])
    return model.condition_on_observations(pending, believed[..., None])


def informed_model(
    sites: Sites,
    broadcasts: Sequence[Broadcast],
    decode: Callable[[Campaign, Releases], TrustedPrior],
    kind: Callable[..., ModelT] = SharedPriorGP,
) -> ModelT:
    """`local_model` under the broadcasts' prior, blended with any earlier one."""
    if not broadcasts:
        return local_model(sites, kind=kind)
    new = decode(sites.campaign, releases_of(broadcasts))
    prior = new if sites.prior is None else BlendedPrior(sites.prior, new)
    return local_model(sites, prior, tuple(each.round for each in broadcasts), kind)


def releases_of(broadcasts: Sequence[Broadcast]) -> Releases:
    return tuple((each.round, tuple(each.vectors[0].tolist())) for each in broadcasts)


def local_choice(sites: Sites, model: SharedPriorGP, acquisition: str) -> Tensor:
    """Each site's next point by one of `ACQUISITIONS`, `b x d`."""
    # On tensors this small, inference mode saves a sixth of the time.
    with torch.inference_mode():
        if acquisition == "ei":
            improvement = expected_improvement(model)
            surface = away_from_corners(improvement, sites.campaign.domain)
        else:
            surface = model.sample_path(sites.draws("path", sites.step))
        X = choose(sites, surface)
    return X.clone()


def choose(sites: Sites, surface: Surface) -> Tensor:
    """Each site's best untried point by `surface`, away from its failures, `b x d`."""
    if sites.Y.isnan().any():
        surface = _avoiding_failures(sites, surface)
    key = (sites.campaign.seed, "search", sites.step)
    scores = pad(sites.Y, (0, sites.step - sites.finished), value=math.nan)
    return maximize(surface, sites.campaign.domain, sites.taken, scores, key)


def _avoiding_failures(sites: Sites, surface: Surface) -> Surface:
    """`surface`, less a penalty where a second GP expects trials to fail.

    Ranking failures last is not enough: a converged search probes them again.
    """
    model = _fitted(sites, "successes", _succeeded, partial(SharedPriorGP, prior=None))
    marginals = model.marginals()
    threshold = (model.offset - _SUCCESS_MARGIN).clamp_max(_SUCCESS_CEILING)
    return lambda X: (
        surface(X) - _FAILURE_PENALTY * (threshold - marginals(X)[0]).relu()
    )


def _succeeded(scores: Tensor) -> Tensor:
    return scores.isfinite().to(scores)


def _fitted(
    sites: Sites,
    key: str,
    targets: Callable[[Tensor], Tensor],
    kind: Callable[..., ModelT],
    version: Hashable = None,
) -> ModelT:
    """One batched model of `targets(scores)`, whose fit is cached under `key`.

    Its hyperparameters come from the first `_fitted_count(n)` trials alone. The cache
    thus saves time and changes no result.
    """

    def model(batch: Sites, count: int, logs: Tensor | None) -> ModelT:
        Y = targets(batch.Y[:, :count])[..., None]
        return kind(batch.X[:, :count], Y, hyperparameters=logs)

    stamp = (_fitted_count(sites.finished), version)
    stale = torch.tensor([cache.get(key, [None])[0] != stamp for cache in sites.caches])
    if stale.any():
        refitting = sites.select(stale)
        fits = model(refitting, stamp[0], None).hyperparameters
        for cache, logs in zip(refitting.caches, fits, strict=True):
            cache[key] = (stamp, logs)
    logs = torch.stack([cache[key][1] for cache in sites.caches])
    return model(sites, sites.finished, logs)


def _fitted_count(finished: int) -> int:
    count = 1
    while (following := max(count + 1, math.floor(count * _REFIT_GROWTH))) <= finished:
        count = following
    return count
