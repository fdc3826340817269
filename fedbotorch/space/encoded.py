"""The encoding of a search space in the unit cube, which the algorithms work on."""

import copy
import itertools
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.space.axes import Axis, ChoiceAxis, DiscreteAxis, SteppedAxis

# Continuous columns are rounded to this grid, so that batching changes no result.
RESOLUTION = 2.0**-20
# Discrete spaces up to this size are enumerated. It is above the limit on trials, so
# that it covers every space that a site could exhaust.
_MAX_LISTED = 2_048
_CHUNK = 2**18
_REFERENCE_POINTS = 2_048

Needs = dict[str, set[int]]
"""A condition: for each of some parameters, the indices of the values that meet it."""


class _Steps(NamedTuple):
    """Some of the values of a number with steps, as their sorted indices."""

    axis: SteppedAxis
    columns: slice
    indices: Tensor

    def hold(self, X: Tensor) -> Tensor:
        """Return where the number in `... x d` is one of these values, as `...`."""
        index = self.axis.index(X[..., self.columns])
        return torch.isin(index, self.indices.to(X.device))

    def nearest(self, X: Tensor) -> Tensor:
        """Return the column, `... x 1`, of the nearest of these values to `... x d`."""
        places = self.axis.place(self.indices)[:, 0]
        edges = (places[1:] + places[:-1]) / 2
        return places[torch.bucketize(X[..., self.columns].contiguous(), edges)]


class EncodedSpace:
    """The valid points of the unit cube.

    An inactive conditional parameter has a fixed encoding: 0.5 for a number, and all
    zeros for a choice. So settings that differ only in inactive ones are one point.

    Args:
        needs: For each conditional parameter, the condition that activates it.

    Attributes:
        dim: The number of columns, `d`.
        columns: Each parameter's slice of the columns.
        owner: The parameter that each column belongs to, `d`.
        numeric: Which columns have an order, `d`. The others are indicators.
        points: Every valid point, `c x d`, or None where there are too many.
    """

    # For `g` conditions: the indicator columns that satisfy each, `d x g`, and the
    # columns that depend on each, `g x d`.
    _gates: tuple[Tensor, Tensor] | None = None
    # The conditions that are on a number, by their place among the `g`.
    _gating_steps: Mapping[int, _Steps] = MappingProxyType({})
    # The lower and upper corners, if this is a subspace, and the values to which it
    # keeps some numbers between them.
    _box: tuple[Tensor, Tensor] | None = None
    _only: tuple[_Steps, ...] = ()

    def __init__(
        self, axes: dict[str, Axis], points: Tensor | None, needs: Mapping[str, Needs]
    ) -> None:
        widths = [axis.width for axis in axes.values()]
        edges = [0, *itertools.accumulate(widths)]
        self.dim = edges[-1]
        self.columns = [slice(*pair) for pair in itertools.pairwise(edges)]
        self.owner = torch.repeat_interleave(torch.tensor(widths))
        ordered = [not isinstance(axis, ChoiceAxis) for axis in axes.values()]
        self.numeric = torch.tensor(ordered)[self.owner]
        pairs = zip(axes.values(), self.columns, strict=True)
        self._discrete = [(a, c) for a, c in pairs if isinstance(a, DiscreteAxis)]
        self._axes, self._columns = axes, dict(zip(axes, self.columns, strict=True))
        if needs:
            self._set_gates(needs)
        self.points = self._grid() if points is None else points
        multipliers = keyed.uniform(("identity",), self.dim) * 2.0**52
        self._multipliers = multipliers.long() * 2 + 1

    def _set_gates(self, needs: Mapping[str, Needs]) -> None:
        conditions = [(name, *each) for name in needs for each in needs[name].items()]
        meeting = torch.zeros(self.dim, len(conditions), dtype=torch.float64)
        needing = torch.zeros_like(meeting)
        for gate, (child, parent, indices) in enumerate(conditions):
            needing[self._columns[child], gate] = 1
            if steps := self._steps(parent, indices):
                self._gating_steps = {**self._gating_steps, gate: steps}
            else:
                meeting[self._columns[parent]][list(indices), gate] = 1
        self._gates = meeting, needing.T

    def _steps(self, name: str, indices: set[int]) -> _Steps | None:
        """Return these values of a number, or None if `name` is a choice."""
        if not isinstance(axis := self._axes[name], SteppedAxis):
            return None
        return _Steps(axis, self._columns[name], torch.tensor(sorted(indices)))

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
        return self._fill_inactive(grid)

    @property
    def is_conditional(self) -> bool:
        return self._gates is not None

    def active(self, X: Tensor) -> Tensor:
        """Return 1.0 in the columns of the active parameters of `... x d`, else 0.0.

        The result is continuous in the indicators, so gradients can pass through it.
        A number that a condition names counts as its nearest valid value.
        """
        if self._gates is None:
            return torch.ones_like(X)
        meeting, needing = (each.to(X) for each in self._gates)
        met = X @ meeting
        for gate, steps in self._gating_steps.items():
            met[..., gate] = steps.hold(X)
        return (1 - (1 - met).relu() @ needing).relu()

    def _fill_inactive(self, X: Tensor) -> Tensor:
        if self._gates is None:
            return X
        return X.where(self.active(X) > 0, self.numeric / 2)

    def within(self, lower: Tensor, upper: Tensor, needs: Needs) -> Self:
        """Return the subspace between two corners, `d`, which encode valid values.

        An option is left out by an upper corner of 0. A number also keeps to its
        values in `needs`, which may have gaps that no corners could describe.
        """
        part = copy.copy(self)
        part._box = lower, upper
        part._only = tuple(filter(None, itertools.starmap(self._steps, needs.items())))
        if self.points is not None:
            part.points = self.points[part.holds(self.points)]
        return part

    def holds(self, X: Tensor) -> Tensor:
        """Return which valid points, `... x d`, lie in this subspace, as `...`."""
        lower, upper = self._box or (0, 1)

        def hold(X: Tensor) -> Tensor:
            inside = (lower - RESOLUTION <= X) & (upper + RESOLUTION >= X)
            for steps in self._only:
                inside[..., steps.columns] &= steps.hold(X)[..., None]
            return (inside | (self.active(X) == 0)).all(-1)

        return _in_chunks(hold, X)

    def spread(self, draws: Tensor) -> Tensor:
        """Map uniform draws, `... x d`, to this subspace, and snap them."""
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
        for steps in self._only:
            snapped[..., steps.columns] = steps.nearest(X)
        return self._fill_inactive(snapped)

    def closest(self, X: Tensor) -> Tensor:
        """Return the valid point nearest to each row of `n x d`."""
        return self.snap(X) if self.points is None else self.points[self.nearest(X)]

    def nearest(self, X: Tensor) -> Tensor:
        """Return the index in `points` nearest to each row of `n x d`."""
        assert self.points is not None
        X = self.snap(X) if self.is_conditional else X
        rows = max(1, 2**22 // len(self.points))
        return torch.cat([distances(x, self.points).argmin(-1) for x in X.split(rows)])

    def is_among(self, X: Tensor, tried: Tensor) -> Tensor:
        """Return which rows of `[b x] c x d` are rows of `b x n x d`, as `b x c`."""
        wanted = self._hash(X).expand(len(tried), -1).contiguous()
        if tried.shape[-2] == 0:
            return torch.zeros_like(wanted, dtype=torch.bool)
        known = self._hash(tried).sort().values
        slots = torch.searchsorted(known, wanted).clamp_max(known.shape[-1] - 1)
        return known.gather(-1, slots) == wanted

    def _hash(self, X: Tensor) -> Tensor:
        # One integer hash for a point makes the look-up a sorted search.
        return _in_chunks(
            lambda X: (X * 2.0**40).round_().long().mul_(self._multipliers).sum(-1), X
        )


def _in_chunks(reduce: Callable[[Tensor], Tensor], X: Tensor) -> Tensor:
    """Reduce `... x c x d` to `... x c` in chunks, to bound the memory used."""
    if X.numel() <= _CHUNK:
        return reduce(X)
    rows = max(1, _CHUNK * X.shape[-2] // X.numel())
    return torch.cat([reduce(part) for part in X.split(rows, -2)], -1)


def distances(X: Tensor, Y: Tensor) -> Tensor:
    """Compute Euclidean distances from exact differences, so that equal rows give 0."""
    return torch.cdist(X, Y, compute_mode="donot_use_mm_for_euclid_dist")


def reference_points(domain: EncodedSpace) -> Tensor:
    """Return a fixed sample of valid points, `c x d`, the same on every machine."""
    points = domain.points
    if points is None:
        return domain.snap(keyed.sobol(("reference",), _REFERENCE_POINTS, domain.dim))
    if len(points) <= _REFERENCE_POINTS:
        return points
    order = keyed.uniform(("reference",), len(points)).argsort()
    return points[order[:_REFERENCE_POINTS]]


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def graded_columns(domain: EncodedSpace) -> Tensor:
    """Return 1.0 for each of the `d` columns with more than two values, else 0.0."""
    return (torch.tensor(levels(domain, reference_points(domain))) > 2).double()


def levels(domain: EncodedSpace, points: Tensor) -> list[int]:
    """Count the values that each column takes in `c x d` points, where it is active."""
    pairs = zip(points.T, domain.active(points).T > 0, strict=True)
    return [len(column[is_active].unique()) for column, is_active in pairs]
