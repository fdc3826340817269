"""A site's public settings. They follow from the terms and its name, and nothing else.

A ballot names its choice by an index into them, so they must never change.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from fedbotorch.optimizers.batch import PublicContext, SiteBatch
from fedbotorch.optimizers.design import initial_point
from fedbotorch.space.encoded import graded_columns

# A vote among more settings would be mostly noise.
MAX_OPTIONS = 32
# The share of each range, around its middle, in which the first setting lies. With
# many parameters, only such a point can tell whether the middle is good.
_MIDDLE = 0.3
# With no more ranges than this, a Latin hypercube comes near the middle by itself.
_FEW = 2
# The most pairs of a site and a candidate in one batch.
_PAIRS = 2**21


@torch.inference_mode(False)
def public_points(campaign: PublicContext, names: Sequence[str]) -> Tensor:
    """Return the named sites' public settings in the unit cube, `b x k x d`."""
    known, domain = _known(campaign), campaign.domain
    missing = [name for name in dict.fromkeys(names) if name not in known]
    listed = 0 if domain.points is None else len(domain.points)
    size = max(1, _PAIRS // max(listed, MAX_OPTIONS * domain.dim))
    for start in range(0, len(missing), size):
        batch = missing[start : start + size]
        known.update(zip(batch, _latin_hypercubes(campaign, batch), strict=True))
    return torch.stack([known[name] for name in names])


@lru_cache(maxsize=8)
def _known(campaign: PublicContext) -> dict[str, Tensor]:
    return {}


def _latin_hypercubes(campaign: PublicContext, names: Sequence[str]) -> Tensor:
    campaign = replace(campaign, initial=min(campaign.initial, MAX_OPTIONS))
    graded = graded_columns(campaign.domain)
    X = graded.new_empty(len(names), 0, campaign.domain.dim)
    corner = X.new_zeros(len(names), campaign.domain.dim)
    for step in range(campaign.initial):
        sites = SiteBatch(
            campaign=campaign,
            names=names,
            numbers=torch.zeros(len(names), dtype=torch.long),
            X=X,
            Y=X[..., 0],
            region=campaign.starts[step] if step < len(campaign.starts) else None,
        )
        is_inwards = step == 0 and graded.sum().item() > _FEW
        widths = 1 - graded * (1 - _MIDDLE) if is_inwards else None
        X = torch.cat(
            [X, initial_point(sites, corner, corner + 1, widths)[:, None]], -2
        )
    return X
