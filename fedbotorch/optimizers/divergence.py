"""A training that diverged has failed, even if its score is a number."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fedbotorch.models.merit import merit
from fedbotorch.optimizers.batch import SiteBatch

# A cliff is a drop by this many times the largest size of any score above it.
_CLIFF = 1e3
# One of this many first scores must lie above it.
_EARLY = 5


def with_divergences_failed(sites: SiteBatch) -> SiteBatch:
    """Turn each trial with a diverged score or margin into a failure."""
    if sites.objectives is None or sites.margins is None:
        return replace(sites, Y=sites.Y.masked_fill(diverged(sites.Y), math.nan))
    outputs = (sites.objectives, sites.margins)
    failed = diverged(torch.cat(outputs, -1).mT).any(-2)[..., None]
    if not failed.any():
        return sites
    objectives, margins = (each.masked_fill(failed, math.nan) for each in outputs)
    Y = merit(objectives, margins)
    return replace(sites, Y=Y, objectives=objectives, margins=margins)


def diverged(scores: Tensor) -> Tensor:
    """Tell which of `batch x n` scores lie below a cliff. Higher is better.

    Scores that truly span many orders of magnitude lose their cliffs as trials fill
    the gaps.
    """
    ordered, order = scores.nan_to_num(-math.inf).sort(descending=True, stable=True)
    drops, sizes = -ordered.diff(), ordered.abs().cummax(-1).values[..., :-1]
    is_cliff, below = drops > _CLIFF * sizes, torch.zeros_like(scores, dtype=torch.bool)
    if not is_cliff.any():
        return below
    is_cliff &= (sizes > 0) & ordered[..., 1:].isfinite()

    # A search that closes in on a loss of 0 leaves a cliff too, but only late trials
    # lie above that one. Equal scores count once, since many trials may return 1e30.
    is_new = below.scatter(-1, order[..., 1:], drops == 0).logical_not()
    is_early = (is_new & scores.isfinite()).cumsum(-1) <= _EARLY
    is_cliff &= is_early.gather(-1, order).cummax(-1).values[..., :-1]
    # Where early scores already lie orders apart, a cliff must be that much higher.
    early = ordered.abs().where(is_early.gather(-1, order) & (ordered != 0), math.inf)
    is_cliff &= drops > _CLIFF * sizes * (sizes / early.cummin(-1).values[..., :-1])
    # One or two scores far ahead of several different ones may be luck.
    worst = scores.nan_to_num(math.inf).amin(-1, keepdim=True)
    is_cliff[..., :2] &= ordered[..., 1:3] == worst
    below = below.scatter(-1, order[..., 1:], is_cliff.cummax(-1).values)
    return below & scores.isfinite()
