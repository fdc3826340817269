"""The settings of a space that keep to some values, options or ranges."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from torch import Tensor

from fedbotorch.errors import ArgumentError
from fedbotorch.space.axes import ChoiceAxis
from fedbotorch.space.conditions import Needs, joined
from fedbotorch.space.encoded import RESOLUTION
from fedbotorch.space.search_space import Params, SearchSpace


class Subspace:
    """Where a search is confined.

    Args:
        allowed: For some parameters, valid values: a choice's options, or the ends of a
            number's range. They bind only where the parameter exists.

    Attributes:
        domain: Its points.
        allowed: As given.
    """

    def __init__(
        self, space: SearchSpace, allowed: Mapping[str, Sequence[Any]]
    ) -> None:
        self._space, self.allowed, self._ranges = space, dict(allowed), {}
        lower, upper = space.bounds
        columns = dict(zip(space.axes, space.domain.columns, strict=True))
        for name, values in allowed.items():
            encoded = space.axes[name].encode(list(values))
            lower[columns[name]], upper[columns[name]] = encoded.aminmax(dim=0)
            if not isinstance(space.axes[name], ChoiceAxis):
                self._ranges[name] = min(values), max(values)
        self._corners, self.domain = (lower, upper), space.domain.within(lower, upper)

    @classmethod
    def fixing(cls, space: SearchSpace, label: str, params: Params) -> Self:
        """The settings that have all of the checked `params`, or a refusal."""
        needs = Needs()
        for name in params:
            needs = joined(needs, space.needs.get(name, {}))
        allowed = {name: [value] for name, value in params.items()}
        for name, numbers in needs.items():
            if not numbers:
                raise ArgumentError(
                    f"{label} needs different options of {name!r} at once"
                )
            axis: Any = space.axes[name]
            allowed.setdefault(name, [axis.options[number] for number in numbers])
        part = cls(space, allowed)
        if part.is_empty:
            raise ArgumentError(f"{label} matches none of the space's candidates")
        return part

    def inside(self, other: Self) -> "Subspace | None":
        """What it has in common with `other`, if that allows all that it names."""
        common = Subspace(self._space, other.allowed | self.allowed)
        (low, high), (floor, ceiling) = common._corners, other._corners
        fits = (low >= floor - RESOLUTION) & (high <= ceiling + RESOLUTION)
        return common if fits.all() and not common.is_empty else None

    @property
    def is_empty(self) -> bool:
        return self.domain.points is not None and len(self.domain.points) == 0

    def decode(self, X: Tensor) -> list[Params]:
        """The settings at `n x d` of its points. Rounding moves no value out of it."""
        settings = self._space.decode(X)
        for params in settings:
            for name in self._ranges.keys() & params.keys():
                low, high = self._ranges[name]
                params[name] = min(max(params[name], low), high)
        return settings
