"""Converts tensors to and from the bytes that a store holds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedbotorch.errors import StorageError


def pack(values: Tensor | Sequence[float]) -> bytes:
    """Return the values as little-endian float64, with no rounding."""
    on_host = values.cpu().numpy() if isinstance(values, Tensor) else values
    return np.asarray(on_host, dtype="<f8").tobytes()


def unpack(content: bytes, *shape: int) -> Tensor:
    values = np.frombuffer(content, dtype="<f8").astype(np.float64)
    try:
        return torch.from_numpy(values.reshape(shape))
    except ValueError:
        raise StorageError(
            f"the store holds {len(values)} numbers where the method has shape {shape}"
        ) from None
