"""A site's own models, and its choice of a point: what every method builds on."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch.acquisition.improvement import (
    away_from_corners,
    expected_improvement,
    guided,
    guided_improvement,
)
from fedbotorch.acquisition.search import maximize
from fedbotorch.messages import Broadcast
from fedbotorch.methods.failures import excused, summed
from fedbotorch.methods.fitting import ModelT, fitted, with_pending
from fedbotorch.methods.outputs import Outputs
from fedbotorch.methods.sites import Campaign, Sites
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.guided import GuidedGP
from fedbotorch.models.prior import BlendedPrior, TrustedPrior
from fedbotorch.models.scores import warped
from fedbotorch.space.encoded import distances

Releases = tuple[tuple[int, tuple[float, ...]], ...]
"""Broadcasts as the key of a cache: each one's round and its numbers."""
ACQUISITIONS = ("ei", "ts")
# Large against any acquisition value, so that a likely failure is chosen last.
_PENALTY = 1e3
# A point is avoided where its chance of success is this far below the site's overall
# rate, and below the ceiling. So failures at random rule out no region.
_SUCCESS_MARGIN, _SUCCESS_CEILING = 0.1, 0.5
# Pending points keep this distance in one column, and √d times it in d. A sure model's
# log improvement falls steeply, so the penalty is larger than any other.
_PENDING_RADIUS, _PENDING_PENALTY = 0.025, 1e6


def local_model(
    sites: Sites,
    prior: Surface | None = None,
    version: Hashable = None,
    kind: Callable[..., ModelT] = SharedPriorGP,
) -> ModelT:
    """The sites' GPs of their warped scores. `version` must change with `prior`."""
    kind = partial(kind, prior=sites.prior if prior is None else prior)
    return with_pending(fitted(sites, "scores", _scores, kind, version), sites)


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
            X = _best_point(sites, _improvement(sites, model))
        else:
            X = choose(sites, model.sample_path(sites.draws("path", sites.step)))
    return X.clone()


def _improvement(sites: Sites, model: SharedPriorGP) -> Surface:
    if sites.objectives is not None:
        return guided(Outputs(sites).improvement(), model)
    if isinstance(model, GuidedGP):
        return guided_improvement(model, sites.rivals)
    improvement = expected_improvement(model, sites.rivals)
    return away_from_corners(improvement, sites.campaign.domain)


def choose(sites: Sites, surface: Surface) -> Tensor:
    """Each site's best untried point by `surface`, `b x d`.

    It is one that will probably neither fail nor break a limit, if there is any.
    """
    if sites.margins is None or not sites.margins.numel():
        return _best_point(sites, surface)
    log_chance = Outputs(sites).log_chance
    return _best_point(
        sites, lambda X: surface(X) - _PENALTY * (math.log(0.5) - log_chance(X)).relu()
    )


def _best_point(sites: Sites, surface: Surface) -> Tensor:
    if sites.Y.isnan().any():
        surface = _avoiding_failures(sites, surface)
    if sites.step > sites.finished:
        surface = _apart_from(sites.taken[:, sites.finished :], surface)
    key = (sites.campaign.seed, "search", sites.step)
    scores = pad(sites.Y, (0, sites.step - sites.finished), value=math.nan)
    return maximize(surface, sites.domain, sites.taken, scores, key)


def _avoiding_failures(sites: Sites, surface: Surface) -> Surface:
    """`surface`, less a penalty where a second GP expects trials to fail.

    Ranking failures last is not enough: a converged search probes them again.
    """
    model = fitted(sites, "successes", _successes, partial(SharedPriorGP, prior=None))
    marginals = model.marginals()
    threshold = (model.offset - _SUCCESS_MARGIN).clamp_max(_SUCCESS_CEILING)
    return lambda X: surface(X) - _PENALTY * (threshold - marginals(X)[0]).relu()


def _apart_from(pending: Tensor, surface: Surface) -> Surface:
    """`surface`, less a penalty near `b x p x d`.

    Once a model is sure, a pending point changes it too little to move the next one.
    """
    radius = _PENDING_RADIUS * math.sqrt(pending.shape[-1])

    def spread(X: Tensor) -> Tensor:
        nearest = distances(X.expand(len(pending), -1, -1), pending).amin(-1)
        return surface(X) - _PENDING_PENALTY * (1 - nearest / radius).relu()

    return spread


def _scores(sites: Sites, count: int) -> tuple[Tensor, Tensor | None]:
    scores, added = excused(sites.X[:, :count], sites.Y[:, :count, None])
    doubt = None if sites.doubt is None else sites.doubt[:, :count]
    return warped(scores[..., 0]), summed(doubt, added)


def _successes(sites: Sites, count: int) -> tuple[Tensor, None]:
    scores, _ = excused(sites.X[:, :count], sites.Y[:, :count, None])
    return scores[..., 0].isfinite().to(sites.Y), None
