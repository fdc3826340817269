"""A search space as the algorithms see it: valid points of the unit cube."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.space.axes import Axis, ChoiceAxis, DiscreteAxis

# Batches agree only up to rounding, which a grid on continuous columns absorbs.
RESOLUTION = 2.0**-20
# Grids up to this size are listed. It is above the limit on trials, so that any
# grid that a site could exhaust is.
_MAX_LISTED = 2_048
_CHUNK = 2**18


class EncodedSpace:
    """The valid points of the unit cube.

    A parameter that does not exist at a point rests there: a number at 0.5, and a
    choice with no indicator set. So settings that differ in nothing else are one point.

    Args:
        needs: For each parameter, the options that it needs of others, all by number.

    Attributes:
        dim: The number of columns, `d`.
        columns: Each parameter's slice of the columns.
        owner: The parameter that each column belongs to, `d`.
        numeric: Which columns have an order, `d`. The others are indicators.
        points: Every valid point, `c x d`, or None where there are too many.
    """

    # For `g` conditions, the indicators that meet each, `d x g`, and who needs it.
    _gates: tuple[Tensor, Tensor] | None = None
    # The lower and upper corners, if this is a part of a space.
    _box: tuple[Tensor, Tensor] | None = None

    def __init__(
        self,
        axes: Sequence[Axis],
        points: Tensor | None = None,
        needs: Sequence[Mapping[int, set[int]]] = (),
    ) -> None:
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
        if any(needs):
            self._gates = self._gates_for(needs)
        self.points = self._grid() if points is None else points
        multipliers = keyed.uniform(("identity",), self.dim) * 2.0**52
        self._multipliers = multipliers.long() * 2 + 1

    def _gates_for(
        self, needs: Sequence[Mapping[int, set[int]]]
    ) -> tuple[Tensor, Tensor]:
        conditions = [
            (child, [self.columns[parent].start + option for option in options])
            for child, own in enumerate(needs)
            for parent, options in own.items()
        ]
        meeting = torch.zeros(self.dim, len(conditions), dtype=torch.float64)
        needing = torch.zeros_like(meeting)
        for number, (child, indicators) in enumerate(conditions):
            meeting[indicators, number] = needing[self.columns[child], number] = 1
        return meeting, needing.T

    def _grid(self) -> Tensor | None:
        if len(self._discrete) < len(self.columns):
            return None
        grid = torch.zeros(1, self.dim, dtype=torch.float64)
        for axis, columns in self._discrete:
            exists = self.active(grid)[:, columns.start] > 0
            counts = torch.where(exists, axis.size, 1)
            if counts.sum() > _MAX_LISTED:
                return None
            grid = grid.repeat_interleave(counts, 0)
            values = torch.cat([torch.arange(count) for count in counts.tolist()])
            grid[:, columns] = axis.place(values)
        return self._at_rest(grid)

    @property
    def is_conditional(self) -> bool:
        return self._gates is not None

    def active(self, X: Tensor) -> Tensor:
        """1.0 in the columns of the parameters that exist at `... x d`, else 0.0.

        Between the options of a choice it is continuous.
        """
        if self._gates is None:
            return torch.ones_like(X)
        meeting, needing = (each.to(X) for each in self._gates)
        return (1 - (1 - X @ meeting).relu() @ needing).relu()

    def _at_rest(self, X: Tensor) -> Tensor:
        if self._gates is None:
            return X
        return X.where(self.active(X) > 0, self.numeric / 2)

    def within(self, lower: Tensor, upper: Tensor) -> Self:
        """The part between two corners, `d`, whose numbers are valid values.

        An option is left out by an upper corner of 0.
        """
        part = copy.copy(self)
        part._box = lower, upper
        if self.points is not None:
            part.points = self.points[part.holds(self.points)]
        return part

    def holds(self, X: Tensor) -> Tensor:
        """Which of the whole domain's points, `... x d`, lie in this part, as `...`."""
        lower, upper = self._box or (0, 1)

        def hold(X: Tensor) -> Tensor:
            inside = (lower - RESOLUTION <= X) & (upper + RESOLUTION >= X)
            return (inside | (self.active(X) == 0)).all(-1)

        return _in_chunks(hold, X)

    def spread(self, draws: Tensor) -> Tensor:
        """From uniform draws in the cube, `... x d`, to uniform points as of `snap`."""
        return self.snap(draws if self._box is None else torch.lerp(*self._box, draws))

    def snap(self, X: Tensor) -> Tensor:
        """Move each column of `... x d` to its nearest valid value.

        This ignores a candidate list: `closest` searches that.
        """
        X = X.clamp(0, 1)
        snapped = (X / RESOLUTION).round_().mul_(RESOLUTION)
        if self._box is not None:
            # An option that is left out must lose even to one at 0.
            X = X.clamp(*self._box).masked_fill(~self.numeric & (self._box[1] == 0), -1)
            snapped = snapped.clamp_(*self._box)
        for axis, columns in self._discrete:
            snapped[..., columns] = axis.place(axis.index(X[..., columns]))
        return self._at_rest(snapped)

    def closest(self, X: Tensor) -> Tensor:
        """The valid point nearest to each row of `n x d`."""
        return self.snap(X) if self.points is None else self.points[self.nearest(X)]

    def nearest(self, X: Tensor) -> Tensor:
        """The index in `points` nearest to each row of `n x d`."""
        assert self.points is not None
        X = self.snap(X) if self.is_conditional else X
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
        return _in_chunks(
            lambda X: (X * 2.0**40).round_().long().mul_(self._multipliers).sum(-1), X
        )


def _in_chunks(reduce: Callable[[Tensor], Tensor], X: Tensor) -> Tensor:
    """From `... x c x d` to `... x c`, with no copy of a whole long list."""
    if X.numel() <= _CHUNK:
        return reduce(X)
    rows = max(1, _CHUNK * X.shape[-2] // X.numel())
    return torch.cat([reduce(part) for part in X.split(rows, -2)], -1)


def distances(X: Tensor, Y: Tensor) -> Tensor:
    """Euclidean distances from exact differences, so that equal rows give 0."""
    return torch.cdist(X, Y, compute_mode="donot_use_mm_for_euclid_dist")
