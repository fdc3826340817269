"""Failed trials. One alone may be bad luck, so it takes a neighbour to confirm it."""

import math

import torch
from torch import Tensor

from fedbotorch.space.encoded import distances

# A failure is confirmed by another among so many nearest trials.
_NEIGHBOURS = 2
# The variance of a stand-in's error, over that of the scores.
_DOUBT = 0.3


def excused(X: Tensor, scores: Tensor) -> tuple[Tensor, Tensor | None]:
    """Scores, `b x n x m`, in which a lone failure has its nearest success's.

    Returns:
        Those, and the doubt that this adds, `b x n`, or None if there is no failure.
    """
    failed = scores[..., 0].isnan()
    if not failed.any() or X.shape[-2] < 2:
        return scores, None
    apart = distances(X, X) + X.new_full(X.shape[-2:-1], math.inf).diag()
    nearest = apart.argsort(stable=True)[..., : min(_NEIGHBOURS, X.shape[-2] - 1)]
    is_lone = failed & ~failed[:, None].take_along_dim(nearest, -1).any(-1)
    stand_ins = scores.take_along_dim(nearest[..., :1], -2)
    return torch.where(is_lone[..., None], stand_ins, scores), _DOUBT * is_lone.to(X)


def summed(*doubts: Tensor | None) -> Tensor | None:
    known = [each for each in doubts if each is not None]
    return sum(known[1:], known[0]) if known else None
