"""A search space as the algorithms see it: valid points of the unit cube."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.space.axes import Axis, ChoiceAxis, DiscreteAxis

# Batches agree only up to rounding, which a grid on continuous columns absorbs.
RESOLUTION = 2.0**-20
# Grids up to this size are listed. It is above the limit on trials, so that any
# grid that a site could exhaust is.
_MAX_LISTED = 2_048


class Domain:
    """The valid points of the unit cube.

    Attributes:
        dim: The number of columns, `d`.
        columns: Each parameter's slice of the columns.
        owner: The parameter that each column belongs to, `d`.
        numeric: Which columns have an order, `d`. The others are indicators.
        points: Every valid point, `c x d`, or None where there are too many.
    """

    def __init__(self, axes: Sequence[Axis], points: Tensor | None = None) -> None:
        widths = [axis.width for axis in axes]
        edges = [0, *itertools.accumulate(widths)]
        self.dim = edges[-1]
        self.columns = [slice(*pair) for pair in itertools.pairwise(edges)]
        self.owner = torch.repeat_interleave(torch.tensor(widths))
        ordered = [not isinstance(axis, ChoiceAxis) for axis in axes]
        self.numeric = torch.tensor(ordered)[self.owner]
        self._discrete = [
            (axis, columns)
            for axis, columns in zip(axes, self.columns, strict=True)
            if isinstance(axis, DiscreteAxis)
        ]
        if points is None and math.prod(float(a.size) for a in axes) <= _MAX_LISTED:
            points = self._grid()
        self.points = points
        multipliers = keyed.uniform(("identity",), self.dim) * 2.0**52
        self._multipliers = multipliers.long() * 2 + 1

    def _grid(self) -> Tensor:
        axes = [axis for axis, _ in self._discrete]
        indices = torch.meshgrid(*(torch.arange(a.size) for a in axes), indexing="ij")
        placed = [a.place(i.flatten()) for a, i in zip(axes, indices, strict=True)]
        return torch.cat(placed, -1)

    def snap(self, X: Tensor) -> Tensor:
        """Move each column of `... x d` to its nearest valid value.

        This ignores a candidate list: `nearest` searches that.
        """
        X = X.clamp(0, 1)
        snapped = (X / RESOLUTION).round_().mul_(RESOLUTION)
        for axis, columns in self._discrete:
            snapped[..., columns] = axis.place(axis.index(X[..., columns]))
        return snapped

    def nearest(self, X: Tensor) -> Tensor:
        """The index in `points` nearest to each row of `n x d`."""
        assert self.points is not None
        rows = max(1, 2**22 // len(self.points))
        return torch.cat([distances(x, self.points).argmin(-1) for x in X.split(rows)])

    def is_among(self, X: Tensor, tried: Tensor) -> Tensor:
        """Which rows of `[b x] c x d` are rows of `b x n x d`, as `b x c`."""
        wanted = self._identity(X).expand(len(tried), -1).contiguous()
        if tried.shape[-2] == 0:
            return torch.zeros_like(wanted, dtype=torch.bool)
        known = self._identity(tried).sort().values
        slots = torch.searchsorted(known, wanted).clamp_max(known.shape[-1] - 1)
        return known.gather(-1, slots) == wanted

    def _identity(self, X: Tensor) -> Tensor:
        # One integer hash for a point makes the look-up a sorted search.
        return ((X * 2.0**40).round().long() * self._multipliers).sum(-1)


def distances(X: Tensor, Y: Tensor) -> Tensor:
    """Euclidean distances from exact differences, so that equal rows give 0."""
    return torch.cdist(X, Y, compute_mode="donot_use_mm_for_euclid_dist")
