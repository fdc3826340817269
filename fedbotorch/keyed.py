"""Stateless random draws, each determined by a key.

A draw is the SHAKE-256 output of its key. That stream is the same in every library
version, is cheap to key, and is unpredictable when the key holds a secret. Torch's own
generator would keep only 32 bits of a seed. A key holds the seed, a purpose, and the
site's name unless all sites share the draw.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

Key = tuple[int | str, ...]


def _uniform_rows(keys: Sequence[Key], shape: Sequence[int]) -> np.ndarray:
    size = 8 * math.prod(shape)
    stream = b"".join(
        hashlib.shake_256(json.dumps(key).encode()).digest(size) for key in keys
    )
    # The centres of 2**52 cells: exact in float64, and never 0 or 1.
    cells = np.frombuffer(stream, dtype="<u8") >> np.uint64(12)
    return ((cells + 0.5) * 2.0**-52).reshape(len(keys), *shape)


def uniform(key: Key, *shape: int) -> Tensor:
    return torch.from_numpy(_uniform_rows([key], shape).reshape(shape))


def normal(key: Key, *shape: int) -> Tensor:
    return torch.special.ndtri(uniform(key, *shape))


def sobol(key: Key, count: int, dim: int) -> Tensor:
    """Return a randomly shifted Sobol sequence, `count x dim`."""
    return (_plain_sobol(count, dim) + uniform(key, dim)) % 1


@lru_cache(maxsize=16)
def _plain_sobol(count: int, dim: int) -> Tensor:
    return torch.quasirandom.SobolEngine(dim).draw(count, dtype=torch.float64)


@dataclass(frozen=True)
class Draws:
    """Random draws for a batch. A member's depend only on the key and its name."""

    key: Key
    names: Sequence[int | str]

    def uniform(self, purpose: str, *shape: int) -> Tensor:
        """Return uniform draws, `len(names) x *shape`."""
        keys = [(*self.key, purpose, name) for name in self.names]
        return torch.from_numpy(_uniform_rows(keys, shape))

    def normal(self, purpose: str, *shape: int) -> Tensor:
        """Return standard normal draws, `len(names) x *shape`."""
        return torch.special.ndtri(self.uniform(purpose, *shape))

    def shared(self, purpose: str) -> Key:
        """Return the key of a draw that the whole batch has in common."""
        return (*self.key, purpose)
