"""The subsampled Gaussian mechanism, which turns sites' updates into a broadcast.

At a trusted server, all updates pass through `release`. A method gives it a clip norm
S, a sample rate q, and weights w for P output vectors.

1. An update that is absent or not finite counts as zero. The weights stay those of the
   whole roster.
2. Each update is kept with the chance q. The sample comes from 256 bits of the system's
   entropy, and is never stored: revealing it would lose the amplification that ε counts
   on.
3. Each update is clipped to the norm S/√P, so that its P uses together have the norm S.
   The server trusts no site's own norm.
4. Vector p is (1/q) Σ w[p, n] u[n], plus normal noise with the standard deviation
   z·S·max(w)/q. An empty sample releases pure noise.

The P vectors are thus one subsampled Gaussian mechanism. Its noise multiplier is z for
a zeroed update, and z/2 for a replaced one.
"""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.privacy import discrete
from fedbotorch.privacy.guarantee import Charge

# Updates are summed this many at a time, so that memory does not grow with the roster.
_BLOCK, _BLOCK_NUMBERS = 1_024, 2**21
# A seeded release is rounded to about this many steps for each deviation of noise.
_GRID_STEPS = 1_024


class Rows(Protocol):
    """An `N x M` tensor, or something that reads a slice of its rows on demand."""

    def __getitem__(self, rows: slice, /) -> Tensor: ...


@dataclass(frozen=True)
class Aggregation:
    """How one round's updates are combined. Nothing here may depend on data.

    Attributes:
        weights: `P x N`. Row `p` makes the broadcast's vector `p` from the roster.
        clip_norm: S. Each update is clipped to S/√P, so its P uses have norm S.
        sample_rate: The chance that an update is used.
    """

    weights: Tensor
    clip_norm: float
    sample_rate: float

    @property
    def update_norm(self) -> float:
        return self.clip_norm / math.sqrt(len(self.weights))

    @property
    def sensitivity(self) -> float:
        """The L2 sensitivity of all P vectors together to one site."""
        largest = torch.linalg.vector_norm(self.weights, math.inf).item()
        return self.clip_norm * largest / self.sample_rate


class Release(NamedTuple):
    """A broadcast's vectors with their cost.

    Attributes:
        vectors: `P x M`, safe to publish at the privacy cost of `charge`.
        clipped: The share of the roster above the clip norm. It is not private.
    """

    vectors: Tensor
    charge: Charge
    clipped: float


def release(
    updates: Rows,
    aggregation: Aggregation,
    noise_multiplier: float,
    seed: keyed.Key | None,
) -> Release:
    """Subsample, clip, weigh and noise the roster's updates.

    Args:
        updates: `N x M`, with zeros for absent sites. A row that is not finite
            counts as zeros.
        noise_multiplier: 0 means no privacy: no subsampling, clipping or noise.
        seed: None takes the subsample and exact noise from the operating system. A key
            makes both repeatable, for simulations and tests, and protects no one.
    """
    weights, size = aggregation.weights, aggregation.weights.shape[-1]
    total, clipped = torch.zeros((), dtype=torch.int64), 0
    if noise_multiplier == 0:
        for rows, block in _blocks(updates, size):
            total = total + weights[:, rows] @ block
        return Release(total, Charge(0.0, 1.0), clipped=0.0)
    std = noise_multiplier * aggregation.sensitivity
    if not 1e-100 < std < 1e100:
        name = "the noise, noise_multiplier · clip_norm · weight / sample_rate,"
        check.refuse(name, "between 1e-100 and 1e100", std)
    key = (secrets.token_hex(32),) if seed is None else seed
    kept = keyed.uniform((*key, "sample"), size) < aggregation.sample_rate
    weights = weights * kept / aggregation.sample_rate
    # Vast noise gets a coarser grid, on which it fits in 64 bits.
    step = max(aggregation.sensitivity, std / discrete.STEPS) / discrete.STEPS
    for rows, block in _blocks(updates, size):
        block, was_long = clip(block, aggregation.update_norm)
        clipped += int(was_long.sum())
        if seed is None:
            total = total + _sum_on_grid(block, weights[:, rows] / step)
        else:
            total = total + weights[:, rows] @ block
    if seed is None:
        noise = discrete.noise(std / step, total.numel()).view_as(total)
        vectors = (total + noise).double() * step
    else:
        vectors = _with_seeded_noise(total, std, seed)
    charge = Charge(noise_multiplier, aggregation.sample_rate)
    return Release(vectors, charge, clipped / size)


def finite(updates: Tensor) -> Tensor:
    """Convert to float64, and replace each update that is not finite by zeros."""
    return updates.double().where(updates.isfinite().all(-1, keepdim=True), 0.0)


def clip(updates: Tensor, norm: float) -> tuple[Tensor, Tensor]:
    """Clip finite updates, `... x M`, to `norm`. Also return which were clipped."""
    # Dividing by the largest entry keeps the squares from overflowing or vanishing.
    peak = updates.abs().amax(-1, keepdim=True)
    direction = updates / peak.where(peak > 0, 1.0)
    largest_peak = norm / direction.norm(dim=-1, keepdim=True)
    # A method that sends exactly the clip norm exceeds it by rounding alone.
    return direction * peak.minimum(largest_peak), peak > largest_peak * (1 + 1e-9)


def _blocks(updates: Rows, size: int) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, size, _BLOCK):
        rows = slice(start, min(start + _BLOCK, size))
        yield rows, finite(updates[rows])


def _sum_on_grid(updates: Tensor, weights: Tensor) -> Tensor:
    """Compute `weights @ updates`, with each term rounded before the sum."""
    parts = weights.split(max(1, _BLOCK_NUMBERS // updates.numel()))
    return torch.cat([discrete.on_grid(w[..., None] * updates).sum(1) for w in parts])


def _with_seeded_noise(total: Tensor, std: float, seed: keyed.Key) -> Tensor:
    """Add noise and round, so that batched and single-site runs broadcast the same."""
    noised = total + std * keyed.normal((*seed, "noise"), *total.shape)
    grid = 2.0 ** round(math.log2(std / _GRID_STEPS))
    # Adding 0.0 drops the sign of a zero.
    return (noised / grid).round() * grid + 0.0
