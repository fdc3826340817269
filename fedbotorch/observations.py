"""Trials as tensors: the one form in which they reach a method."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError

# How far outside the unit cube float32 may leave a point.
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Observations:
    """The trials of `b` sites that have each finished `n`.

    Attributes:
        X: The trials in the unit cube, `b x n x d`.
        Y: Their scores, `b x n`. Higher is better, and NaN is a failure. A stopped
            trial has an estimate. Limits and several objectives are folded into one.
        pending: Points that are being tried now, `b x p x d`.
        doubt: The variance of each estimate's error over that of the scores, `b x n`.
            None if no trial was stopped.
        objectives: With limits or several objectives, the scores in each, `b x n x m`.
        margins: With those, how far inside each limit, `b x n x k`; NaN if unknown.
    """

    X: Tensor
    Y: Tensor
    pending: Tensor | None = None
    doubt: Tensor | None = None
    objectives: Tensor | None = None
    margins: Tensor | None = None

    @property
    def finished(self) -> int:
        return self.X.shape[-2]

    @property
    def taken(self) -> Tensor:
        """The finished and then the pending points, `b x step x d`."""
        return self.X if self.pending is None else torch.cat([self.X, self.pending], -2)

    @property
    def step(self) -> int:
        """The number of the next trial: the finished and pending ones so far."""
        return self.finished + (0 if self.pending is None else self.pending.shape[-2])

    def without_pending(self) -> Self:
        return replace(self, pending=None)

    def select(self, mask: Tensor) -> Self:
        """The sites for which `mask`, `b`, is True."""
        tensors = {each.name: getattr(self, each.name) for each in fields(Observations)}
        return replace(
            self, **{k: v[mask] for k, v in tensors.items() if v is not None}
        )


def from_botorch(train_X: Tensor, train_Y: Tensor, dim: int) -> Observations:
    """One site's, from `n x d` and `n x 1`. What is not finite is a failure."""
    X = check.instance("train_X", train_X, Tensor).detach().cpu().double()
    Y = check.instance("train_Y", train_Y, Tensor).detach().cpu().double()
    if X.ndim != 2 or X.shape[-1] != dim:
        check.refuse("train_X's shape", f"n x {dim}", tuple(X.shape))
    if Y.shape != (len(X), 1):
        check.refuse("train_Y's shape", f"{len(X)} x 1", tuple(Y.shape))
    check.integer("the number of points in train_X", len(X), high=check.MAX_TRIALS)
    if not ((X >= -_ROUNDING) & (X <= 1 + _ROUNDING)).all():
        raise ArgumentError("train_X must lie in the unit cube; see SearchSpace.encode")
    return Observations(X=X.clamp(0, 1)[None], Y=Y.where(Y.isfinite(), torch.nan).T)
