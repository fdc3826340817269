"""Reads NumPy archives."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedbotorch.errors import ArgumentError


@contextmanager
def open_archive(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with path.open("rb") as file:
            yield np.lib.npyio.NpzFile(file)
    except Exception as error:  # A damaged archive raises many kinds.
        raise ArgumentError(f"cannot read {path} as an .npz file: {error}") from error


def read_arrays(path: Path, *names: str, **defaults: np.ndarray) -> list[np.ndarray]:
    """Read these arrays of finite numbers from an .npz file, or use `defaults`."""
    with open_archive(path) as archive:
        arrays = defaults | {name: archive[name] for name in names if name in archive}
    for name in names:
        if name not in arrays:
            raise ArgumentError(f"{path} lacks the array {name!r}")
        array = arrays[name]
        if (
            array.dtype.kind not in "fiub"
            or not array.size
            or not np.isfinite(array).all()
        ):
            raise ArgumentError(f"{name!r} in {path} must hold finite numbers")
    return [arrays[name] for name in names]
