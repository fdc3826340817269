"""Restrictions of a search space to some values, options or ranges."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from torch import Tensor

from fedbotorch.errors import ArgumentError
from fedbotorch.space.axes import ChoiceAxis
from fedbotorch.space.encoded import RESOLUTION, Needs
from fedbotorch.space.search_space import Params, SearchSpace, intersect


class Subspace:
    """The part of a search space to which a search is restricted.

    Args:
        allowed: For some parameters, valid values: a choice's options, or the ends of a
            number's range. They apply only where the parameter is active.
        needs: A condition that must hold too. `allowed` has the same values for each
            parameter that it names.

    Attributes:
        domain: The valid points of the subspace.
    """

    def __init__(
        self,
        space: SearchSpace,
        allowed: Mapping[str, Sequence[Any]],
        needs: Needs | None = None,
    ) -> None:
        self._space, self.allowed, self._ranges = space, dict(allowed), {}
        lower, upper = space.bounds
        columns = dict(zip(space.axes, space.domain.columns, strict=True))
        for name, values in allowed.items():
            encoded = space.axes[name].encode(list(values))
            lower[columns[name]], upper[columns[name]] = encoded.aminmax(dim=0)
            if not isinstance(space.axes[name], ChoiceAxis):
                self._ranges[name] = min(values), max(values)
        self._corners, self._needs = (lower, upper), needs or Needs()
        self.domain = space.domain.within(lower, upper, self._needs)

    @classmethod
    def from_params(cls, space: SearchSpace, label: str, params: Params) -> Self:
        """Return the subspace that fixes the checked `params`. It may not be empty."""
        needs = Needs()
        for name in params:
            needs = intersect(needs, space.needs.get(name, {}))
        allowed = {name: [value] for name, value in params.items()}
        needs = {name: numbers for name, numbers in needs.items() if name not in params}
        for name, numbers in needs.items():
            if not numbers:
                raise ArgumentError(
                    f"{label} needs different values of {name!r} at once"
                )
            axis: Any = space.axes[name]
            allowed[name] = list(map(axis.value, numbers))
        part = cls(space, allowed, needs)
        if part.is_empty:
            raise ArgumentError(f"{label} matches none of the space's candidates")
        return part

    def inside(self, other: Self) -> "Subspace | None":
        """Return the intersection with `other`, or None if this is not within it."""
        common = Subspace(self._space, other.allowed | self.allowed, self._needs)
        (low, high), (floor, ceiling) = common._corners, other._corners
        fits = (low >= floor - RESOLUTION) & (high <= ceiling + RESOLUTION)
        return common if fits.all() and not common.is_empty else None

    @property
    def is_empty(self) -> bool:
        return self.domain.points is not None and len(self.domain.points) == 0

    def decode(self, X: Tensor) -> list[Params]:
        """Decode `n x d` points, and clamp values that rounding moved out of range."""
        settings = self._space.decode(X)
        for params in settings:
            for name in self._ranges.keys() & params.keys():
                low, high = self._ranges[name]
                params[name] = min(max(params[name], low), high)
        return settings
