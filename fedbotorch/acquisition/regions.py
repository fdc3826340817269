"""The boxes of distributed exploration."""

import torch
from torch import Tensor


class Regions:
    """`count` equal boxes that tile the unit cube.

    Each prime factor of `count`, largest first, cuts the column with the fewest cuts.

    Args:
        ordered: Which of the `d` columns to cut. If none is marked, any is.
    """

    def __init__(self, count: int, ordered: Tensor) -> None:
        dim = len(ordered)
        columns = ordered.nonzero()[:, 0].tolist() or range(dim)
        parts = [1] * dim
        for factor in reversed(_prime_factors(count)):
            parts[min(columns, key=parts.__getitem__)] *= factor
        self._parts = torch.tensor(parts)
        self._strides = self._parts.cumprod(0) // self._parts

    def index(self, X: Tensor) -> Tensor:
        """Return the box of each point, from `... x d` to `...`."""
        parts, strides = self._parts.to(X.device), self._strides.to(X.device)
        cells = (X.detach() * parts).long().clamp_min(0).minimum(parts - 1)
        return (cells * strides).sum(-1)

    def bounds(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lower and upper corners, `... x d`, of the boxes `...`."""
        cells = (index[..., None] // self._strides % self._parts).double()
        return cells / self._parts, (cells + 1) / self._parts


def _prime_factors(number: int) -> list[int]:
    factors, factor = [], 2
    while number > 1:
        if number % factor:
            factor += 1
        else:
            factors.append(factor)
            number //= factor
    return factors
