"""The subsampled Gaussian mechanism: the one way from sites' updates to a broadcast."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.privacy.budget import Charge

# Updates are summed this many at a time, so that memory does not grow with the roster.
_BLOCK = 1_024
# A release is rounded to about this many steps for each standard deviation of noise.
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
        """The most that one site can move all P vectors, in Euclidean norm."""
        largest = torch.linalg.vector_norm(self.weights, math.inf).item()
        return self.clip_norm * largest / self.sample_rate


class Release(NamedTuple):
    """A broadcast's vectors with their cost.

    Attributes:
        vectors: `P x M`, safe to publish at the price of `charge`.
        clipped: The share of the roster above the clip norm. It is not private.
    """

    vectors: Tensor
    charge: Charge
    clipped: float


def release(
    updates: Rows, aggregation: Aggregation, noise_multiplier: float, key: keyed.Key
) -> Release:
    """Subsample, clip, weigh and noise the roster's updates.

    Args:
        updates: `N x M`, with zeros for absent sites. A row that is not finite
            counts as zeros.
        noise_multiplier: 0 means no privacy: no subsampling, clipping or noise.
        key: Keys the subsample and the noise. It must be new for each release, and
            the guarantee holds only against those who cannot guess it.
    """
    weights = aggregation.weights
    size = weights.shape[-1]
    kept = keyed.uniform((*key, "sample"), size) < aggregation.sample_rate
    total, clipped = weights.new_zeros(()), 0.0
    for start in range(0, size, _BLOCK):
        rows = slice(start, min(start + _BLOCK, size))
        block = updates[rows].double()
        block = block.where(block.isfinite().all(-1, keepdim=True), 0.0)
        if noise_multiplier == 0:
            total = total + weights[:, rows] @ block
            continue
        part = replace(aggregation, weights=weights[:, rows])
        subtotal, share = clipped_sum(block, part, kept[rows])
        total, clipped = total + subtotal, clipped + share * (len(block) / size)
    if noise_multiplier == 0:
        return Release(total, Charge(0.0, 1.0), clipped=0.0)
    std = noise_multiplier * aggregation.sensitivity
    if not 1e-100 < std < 1e100:
        name = "the noise, noise_multiplier · clip_norm · weight / sample_rate,"
        check.refuse(name, "between 1e-100 and 1e100", std)
    noised = total + std * keyed.normal((*key, "noise"), *total.shape)
    # The low bits of floating-point noise reveal the sum, so they are dropped.
    # Adding 0.0 drops the sign of a zero too.
    grid = 2.0 ** round(math.log2(std / _GRID_STEPS))
    return Release(
        vectors=(noised / grid).round() * grid + 0.0,
        charge=Charge(noise_multiplier, aggregation.sample_rate),
        clipped=clipped,
    )


def clipped_sum(
    updates: Tensor, aggregation: Aggregation, kept: Tensor
) -> tuple[Tensor, float]:
    """The `P x M` aggregate before noise, and the share of updates clipped."""
    # Dividing by the largest entry keeps the squares from overflowing or vanishing.
    peak = updates.abs().amax(-1, keepdim=True)
    direction = updates / peak.where(peak > 0, 1.0)
    largest_peak = aggregation.update_norm / direction.norm(dim=-1, keepdim=True)
    clipped = direction * torch.minimum(peak, largest_peak)
    total = (aggregation.weights * kept) @ clipped / aggregation.sample_rate
    # A method that sends exactly the clip norm exceeds it by rounding alone.
    return total, (peak > largest_peak * (1 + 1e-9)).double().mean().item()
