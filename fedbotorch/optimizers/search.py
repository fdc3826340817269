"""The choice of each site's next point, given a function to maximise."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch.acquisition.search import maximize
from fedbotorch.acquisition.thompson import PENDING_RADIUS
from fedbotorch.models.base import Surface
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.optimizers.outputs import OutputModels
from fedbotorch.optimizers.surrogates import success_model
from fedbotorch.space.encoded import distances

# This is large against any acquisition value, so a likely failure is chosen last.
_PENALTY = 1e3
# A point is avoided where its chance of success is this far below the site's overall
# rate, and below the ceiling. So failures at random rule out no region.
_SUCCESS_MARGIN, _SUCCESS_CEILING = 0.1, 0.5
# A sure model's log improvement falls steeply, so this is larger than any other.
_PENDING_PENALTY = 1e6


@torch.no_grad()
def best_feasible(
    sites: SiteBatch, surface: Surface, seeds: Tensor | None = None
) -> Tensor:
    """Return `best_point` among the points that will probably meet the limits."""
    if sites.margins is None or not sites.margins.numel():
        return best_point(sites, surface, seeds)
    log_chance = OutputModels(sites).log_chance

    def penalised(X: Tensor) -> Tensor:
        return surface(X) - _PENALTY * (math.log(0.5) - log_chance(X)).relu()

    return best_point(sites, penalised, seeds)


def best_point(
    sites: SiteBatch, surface: Surface, seeds: Tensor | None = None
) -> Tensor:
    """Return each site's best untried point, `b x d`, away from failures and pending.

    Args:
        seeds: Valid points, `c x d`, that the search should consider too.
    """
    if sites.Y.isnan().any():
        surface = _avoiding_failures(sites, surface)
    if sites.pending is not None:
        surface = _apart_from(sites.pending, surface)
    key = (sites.campaign.seed, "search", sites.step)
    scores = pad(sites.Y, (0, sites.step - sites.finished), value=math.nan)
    return maximize(surface, sites.domain, sites.taken, scores, key, seeds)


def _avoiding_failures(sites: SiteBatch, surface: Surface) -> Surface:
    """Subtract a penalty where a second GP expects trials to fail.

    Ranking failures last is not enough, because a converged search probes them again.
    """
    model = success_model(sites)
    marginals = model.marginals()
    threshold = (model.offset - _SUCCESS_MARGIN).clamp_max(_SUCCESS_CEILING)
    return lambda X: surface(X) - _PENALTY * (threshold - marginals(X)[0]).relu()


def _apart_from(pending: Tensor, surface: Surface) -> Surface:
    """Subtract a penalty near the pending points, `b x p x d`.

    Once a model is sure, a pending point changes it too little to move the next one.
    """
    radius = PENDING_RADIUS * math.sqrt(pending.shape[-1])

    def spread(X: Tensor) -> Tensor:
        nearest = distances(X.expand(len(pending), -1, -1), pending).amin(-1)
        return surface(X) - _PENDING_PENALTY * (1 - nearest / radius).relu()

    return spread
