"""Reads NumPy archives."""

from pathlib import Path

import numpy as np

from fedbotorch.errors import ArgumentError


def read_arrays(path: Path, *names: str, **defaults: np.ndarray) -> list[np.ndarray]:
    """Read these arrays of finite numbers from an .npz file, or use `defaults`."""
    try:
        with path.open("rb") as file:
            archive = np.lib.npyio.NpzFile(file)
            arrays = defaults | {
                name: archive[name] for name in names if name in archive
            }
    except Exception as error:  # A damaged archive raises many kinds.
        raise ArgumentError(f"cannot read {path} as an .npz file: {error}") from error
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
