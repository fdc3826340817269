"""A federation's prior as a GPyTorch mean."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from gpytorch.means import Mean
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.models.base import Surface
from fedbotorch.models.scaling import warn_if_outside
from fedbotorch.space import SearchSpace
from fedbotorch.space.axes import ChoiceAxis


class _FixedMean(Mean):
    """A mean with nothing to fit, which therefore needs no copy.

    Attributes:
        trust: From 0 to 1, or None if the prior states none.
        recipe: What to pickle in its place, as `__reduce__` returns it.
    """

    _prior: Surface
    recipe: tuple[Any, ...] | None = None

    def __init__(self, prior: Surface) -> None:
        super().__init__()
        # As a submodule, the prior would be fitted along with the site's model.
        object.__setattr__(self, "_prior", prior)
        self.trust = _copy_of(prior, "trust")

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.recipe or super().__reduce_ex__(protocol)


class PriorMean(_FixedMean):
    """A prior over the unit cube.

    Attributes:
        lengthscale_shifts: What to add to a GP's expected log lengthscales, or None.
    """

    def __init__(self, prior: Surface) -> None:
        super().__init__(prior)
        self.lengthscale_shifts = _copy_of(prior, "lengthscale_shifts")

    def forward(self, X: Tensor) -> Tensor:
        warn_if_outside(X, "the prior")
        return self._prior(X)


class AdaptedPrior(_FixedMean):
    """A prior for a model with its own order of columns, its own units or its sign."""

    def __init__(
        self,
        prior: Surface,
        space: SearchSpace,
        order: Sequence[str] | None,
        raw: bool,
        negate: bool,
    ) -> None:
        super().__init__(prior)
        names = list(space.axes) if order is None else check.ordered("order", order)
        known = [check.one_of("each of order", name, space.axes) for name in names]
        if sorted(known) != sorted(space.axes):
            check.refuse("order", "each parameter's name once", names)
        self._sign = -1.0 if negate else 1.0
        self._widths = [space.axes[name].width for name in names]
        # For each parameter, its place in `order`, and its axis if it needs scaling.
        self._parts: list[tuple[int, Any]] = [
            (names.index(n), axis if raw and not isinstance(axis, ChoiceAxis) else None)
            for n, axis in space.axes.items()
        ]

    def forward(self, X: Tensor) -> Tensor:
        if X.shape[-1] != (dim := sum(self._widths)):
            check.refuse("X's shape", f"... x {dim}", tuple(X.shape))
        given = X.split(self._widths, -1)
        units = [
            given[place] if axis is None else axis.scale.to_unit(given[place])
            for place, axis in self._parts
        ]
        return self._sign * self._prior(torch.cat(units, -1))


class BlendedPrior:
    """The sum of several priors, scaled down if together they claim too much trust."""

    def __init__(self, *priors: Surface) -> None:
        self._priors = priors
        trusts = (getattr(each, "trust", None) for each in priors)
        self._divisor = max(1.0, sum(1.0 if t is None else float(t) for t in trusts))
        shifts = [getattr(each, "lengthscale_shifts", None) for each in priors]
        known = [each / self._divisor for each in shifts if each is not None]
        self.lengthscale_shifts = sum(known) if known else None

    def __call__(self, X: Tensor) -> Tensor:
        return torch.stack([each(X) for each in self._priors]).sum(0) / self._divisor


def _copy_of(prior: Surface, name: str) -> Tensor | None:
    """Copy an optional attribute, since decoded priors are cached and shared."""
    value = getattr(prior, name, None)
    return None if value is None else torch.as_tensor(value).clone()
