"""Seeded random numbers in bulk. A simulation needs too many for `keyed`'s hash."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from fedbotorch import keyed


class Stream:
    """An endless table of draws from [0, 1), whose rows can be read in any order."""

    def __init__(self, key: keyed.Key, *row_shape: int) -> None:
        seed = keyed.uniform(key, 2).numpy().view(np.uint64)
        self._bits, self._row_shape, self._next = np.random.PCG64(seed), row_shape, 0
        self.generator = np.random.Generator(self._bits)

    def rows(self, start: int, stop: int) -> np.ndarray:
        self._bits.advance((start - self._next) * math.prod(self._row_shape) % 2**128)
        self._next = stop
        return self.generator.random((stop - start, *self._row_shape))

    def row(self, number: int) -> torch.Tensor:
        return torch.from_numpy(self.rows(number, number + 1)[0])


class SeededNoise(Stream):
    """Rows of `sites x 2` draws for Laplace noise, assigned to the sites by name."""

    def __init__(self, key: keyed.Key, sites: Sequence[str]) -> None:
        super().__init__(key, len(sites), 2)
        self._ranks = np.argsort(np.argsort(sites))

    def rows(self, start: int, stop: int) -> np.ndarray:
        return super().rows(start, stop).take(self._ranks, 1)
