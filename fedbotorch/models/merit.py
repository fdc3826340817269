"""Several scores and limits, on the models' scales and folded into one number.

Objectives are `batch x n x m`, and margins `batch x n x k`. NaN is an unknown value.
"""

import math

import torch
from torch import Tensor

from fedbotorch.models.scores import normal_ranks

# A scale stays nearly linear up to this many typical distances, and is a log beyond.
_LINEAR = 2.0
# What breaking a limit at all costs, in standard deviations of the ranks.
_BREACH = 1.0


def softened(values: Tensor) -> Tensor:
    """Scale `batch x n` values by their median size, and compress their outliers."""
    sizes = values.abs()
    typical = sizes.where(sizes > 0, math.nan).nanmedian(-1, keepdim=True).values
    ratios = values / typical.nan_to_num(1.0) / _LINEAR
    return ratios.clamp(-1e6, 1e6).asinh()


def centred(scores: Tensor) -> Tensor:
    """Centre `batch x n` scores on their median and soften them. Failures come last.

    Unlike `warped` it keeps the good scores' proportions, and so the shape of a front.
    """
    values = softened(scores / 2 - scores.nanmedian(-1, keepdim=True).values / 2)
    worst = values.nan_to_num(0.0).amin(-1, keepdim=True)
    return values.where(values.isfinite(), worst - 0.1)


def merit(objectives: Tensor, margins: Tensor) -> Tensor:
    """Fold each trial's objectives and margins into one score, or NaN for a failure.

    Trials rank by how few others dominate them. One that breaks a limit then loses a
    fixed amount, and more for the size of the breach.
    """
    ranks = normal_ranks(objectives.mT).mT
    lead = ranks[..., None, :, :] - ranks[..., :, None, :]
    beaten_by = ((lead >= 0).all(-1) & (lead > 0).any(-1)).sum(-1)
    # The mean rank only settles ties.
    standing = normal_ranks(ranks.mean(-1).sigmoid() - beaten_by)
    excess = (-softened(margins.mT)).nan_to_num(0.0).relu().sum(-2)
    folded = standing - _BREACH * (excess > 0) - excess
    return folded.where(objectives[..., 0].isfinite(), torch.nan)
