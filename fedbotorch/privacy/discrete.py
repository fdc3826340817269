"""The Gaussian mechanism in integers, which no rounding of floats can betray."""

import math
import threading
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

# The steps of the grid in one sensitivity.
STEPS = 2**20
# Leaves room for the rounding of a clipped update's norm.
_SHORT = 1 - 2**-30
# With this much more variance, in steps, discrete noise can be had from the continuous
# noise that is accounted for, and so can a sum of such noises (Peikert, 2010).
_SMOOTHING = 2.0
_features = threading.Lock()


def on_grid(steps: Tensor) -> Tensor:
    """Rounded toward zero, so that no vector grows."""
    return (steps * _SHORT).trunc().long()


def noise(std: float, count: int) -> Tensor:
    """Exact discrete Gaussian draws from the operating system's entropy, in int64."""
    return torch.tensor(_sampler(math.hypot(std, _SMOOTHING))([0] * count))


@lru_cache(maxsize=8)
def _sampler(scale: float) -> Any:
    from opendp import domains, measurements, metrics, mod

    with _features:
        # OpenDP's flags are global, and the host program may rely on its own.
        missing = {"contrib"} - mod.GLOBAL_FEATURES
        mod.enable_features(*missing)
        try:
            integers = domains.vector_domain(domains.atom_domain(T="i64"))
            distance = metrics.l2_distance(T=float)
            return measurements.make_gaussian(integers, distance, scale)
        finally:
            mod.disable_features(*missing)
