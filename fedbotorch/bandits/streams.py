"""Keyed draws in bulk. A simulation needs too many for `keyed`'s hash."""

import numpy as np

from fedbotorch import keyed


def generator(key: keyed.Key) -> np.random.Generator:
    return np.random.default_rng(keyed.uniform(key, 2).numpy().view(np.uint64))


class Stream:
    """An endless table of draws from [0, 1), `width` in a row, to read in any order."""

    def __init__(self, key: keyed.Key, width: int) -> None:
        self._generator = generator(key)
        self._width = width
        self._row = 0

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Returns `stop - start x width`."""
        skipped = (start - self._row) * self._width
        self._generator.bit_generator.advance(skipped % 2**128)  # type: ignore[attr-defined]
        self._row = stop
        return self._generator.random((stop - start, self._width))
