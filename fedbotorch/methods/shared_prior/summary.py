"""What a site sends for the shared prior."""

import torch
from torch import Tensor

from fedbotorch.methods.shared_prior.basis import Basis
from fedbotorch.models.scores import message_warp

# How strongly a summary stresses the best scores over the worst.
_TILT = 1.5
_RIDGE = 2.0


def summary(basis: Basis, X: Tensor, scores: Tensor) -> Tensor:
    """A ridge fit to where `batch x n` scores are best, as a unit vector, `batch x K`.

    Scores that are all alike give zeros.
    """
    targets = message_warp(scores)
    spread = targets.std(-1, keepdim=True, correction=int(scores.shape[-1] > 1))
    targets = (_TILT * targets / spread.where(spread > 0, 1.0)).exp()
    targets = targets - targets.mean(-1, keepdim=True)
    design = basis(X) * basis.variances.sqrt()
    gram = design @ design.mT
    gram.diagonal(dim1=-2, dim2=-1).add_(_RIDGE)
    fit = (design.mT @ torch.linalg.solve(gram, targets[..., None]))[..., 0]
    norm = fit.norm(dim=-1, keepdim=True)
    return (fit / norm).where(norm > 1e-9, 0.0)
