"""The discrete Gaussian mechanism, whose integers leak nothing through rounding.

The low bits of floating-point noise can reveal what it was added to. So servers and
holders round each weighted update toward zero onto a grid, and add integer noise from
OpenDP's exact sampler.

ε is computed for continuous noise. Adding that noise and then rounding at random, with
a spread of r steps, gives almost exactly a discrete Gaussian whose variance is r²
larger. A sum of discrete Gaussians is equally close to one (Peikert, 2010; Kairouz, Liu
and Steinke, 2021). So every draw adds 4 to the variance that ε needs, which is itself
over 10¹² at ε = 3. For each number, the approximation changes the chance of an outcome
by a factor within 10⁻¹⁵ of 1. The stated ε and δ leave that factor out.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

# The number of grid steps per unit of sensitivity.
STEPS = 2**20
# Leaves room for the rounding of a clipped update's norm.
_SHRINK = 1 - 2**-30
# With this extra deviation, in steps, discrete noise (or a sum of such noises) is a
# post-processing of the continuous noise that ε is computed for (Peikert, 2010).
_SMOOTHING = 2.0
_features_lock = threading.Lock()


def on_grid(steps: Tensor) -> Tensor:
    """Round toward zero, so that no vector grows."""
    return (steps * _SHRINK).trunc().long()


def noise(std: float, count: int) -> Tensor:
    """Draw exact discrete Gaussian noise, in int64, from the system's entropy."""
    return torch.tensor(_sampler(math.hypot(std, _SMOOTHING))([0] * count))


@lru_cache(maxsize=8)
def _sampler(scale: float) -> Any:
    from opendp import domains, measurements, metrics

    with opendp_contrib():
        integers = domains.vector_domain(domains.atom_domain(T="i64"))
        return measurements.make_gaussian(integers, metrics.l2_distance(T=float), scale)


@contextmanager
def opendp_contrib() -> Iterator[None]:
    """Enable OpenDP's "contrib" measurements while one is being made."""
    from opendp import mod

    with _features_lock:
        # OpenDP's flags are global, and the host program may rely on its own.
        missing = {"contrib"} - mod.GLOBAL_FEATURES
        mod.enable_features(*missing)
        try:
            yield
        finally:
            mod.disable_features(*missing)
