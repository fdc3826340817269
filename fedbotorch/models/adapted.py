"""A prior for a model that has its own order of columns, units or sign."""

from collections.abc import Sequence
from typing import Any

import torch
from gpytorch.means import Mean
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.space import SearchSpace
from fedbotorch.space.axes import ChoiceAxis


class AdaptedPrior(Mean):
    """See `Federation.prior`."""

    def __init__(
        self,
        prior: torch.nn.Module,
        space: SearchSpace,
        order: Sequence[str] | None,
        raw: bool,
        negate: bool,
    ) -> None:
        super().__init__()
        names = list(space.axes) if order is None else check.ordered("order", order)
        known = [check.one_of("each of order", name, space.axes) for name in names]
        if sorted(known) != sorted(space.axes):
            check.refuse("order", "each parameter's name once", names)
        self._prior, self._sign = prior, -1.0 if negate else 1.0
        self._widths = [space.axes[name].width for name in names]
        self._parts: list[tuple[int, Any]] = [
            (
                names.index(name),
                axis if raw and not isinstance(axis, ChoiceAxis) else None,
            )
            for name, axis in space.axes.items()
        ]
        self.trust = getattr(prior, "trust", None)

    def forward(self, X: Tensor) -> Tensor:
        if X.shape[-1] != (dim := sum(self._widths)):
            check.refuse("X's shape", f"... x {dim}", tuple(X.shape))
        given = X.split(self._widths, -1)
        units = [
            given[place] if axis is None else axis.scale.to_unit(given[place])
            for place, axis in self._parts
        ]
        return self._sign * self._prior(torch.cat(units, -1))
