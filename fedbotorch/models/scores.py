"""Scores as the models see them: free of scale, of outliers and of failures.

Scores are `batch x n`, higher being better and NaN a failed trial.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu


@dataclass(frozen=True, kw_only=True)
class Warp:
    """The map that `warp` describes, with its constants.

    Attributes:
        max_lead: The most that the best score may lead by, in ranges of the others.
        max_gap: The widest step between neighbouring warped scores.
        failure_gap: The step down to a failure.
        cliff: A jump by this factor is a glitch or a divergence, whatever its size.
        early_trials: How many trials set the unit.
        median_unit: The unit, in their median distances behind the best score.
        largest_unit: The most that the unit may be, in the second smallest distance.
    """

    max_lead: float = 10.0
    max_gap: float = 1.0
    failure_gap: float = 0.2
    cliff: float = 1e3
    early_trials: int = 12
    median_unit: float = 1.5
    largest_unit: float = 10.0

    def __call__(self, scores: Tensor) -> Tensor:
        ordered, order = scores.nan_to_num(-math.inf).sort(descending=True, stable=True)
        done = ordered.isfinite()
        ordered = ordered.where(done, 0.0)
        # Dividing by a power of two is exact, and keeps differences from overflowing.
        exponent = ordered.abs().amax(-1, keepdim=True).frexp().exponent
        ordered = ordered / torch.exp2((exponent - 1).clamp_min(-1000).to(ordered))

        gaps = (-ordered.diff(prepend=ordered[..., :1])).where(done, 0.0)
        rest = gaps[..., 2:].sum(-1, keepdim=True)
        lead = gaps[..., 1:2]
        is_glitch = lead >= self.cliff * rest
        capped = rest.where(is_glitch, lead.minimum(self.max_lead * rest))
        gaps[..., 1:2] = capped.where(rest > 0, lead)
        behind = gaps.cumsum(-1)

        counts = scores.isfinite().cumsum(-1)
        is_early = done & (counts <= self.early_trials).gather(-1, order)
        logs = (behind / self._unit(behind, is_early)).clamp_max(1e300).log1p()
        steps = logs.diff(prepend=logs[..., :1])
        is_smooth = steps < math.log(self.cliff)
        steps = steps.clamp_max(self.max_gap).where(is_smooth, self.failure_gap)
        result = -steps.cumsum(-1) - self.failure_gap * ~done
        return torch.empty_like(result).scatter_(-1, order, result)

    def _unit(self, behind: Tensor, is_early: Tensor) -> Tensor:
        """Return a typical distance behind the best score, `batch x 1`.

        Later trials crowd the optimum. A unit that shrank with them would make
        every other basin look hopeless, so only the early ones count.
        """
        early = behind.where(is_early & (behind > 0), math.nan)
        # `nanmedian` gives the lower of two middle values, and `nanquantile` is slow.
        lower, upper = early.nanmedian(-1, True)[0], -(-early).nanmedian(-1, True)[0]
        median = lower.lerp(upper, 0.5)
        # Where most early trials diverged, the few good ones set the scale.
        second = early.nan_to_num(math.inf).sort().values[..., :2].amax(-1, True)
        unit = torch.minimum(self.median_unit * median, self.largest_unit * second)
        fallback = behind[..., -1:]
        return unit.where(unit > 0, fallback.where(fallback > 0, 1.0))


# Updates use this one. It fixes what a message means, so the defaults never change.
message_warp = Warp()
# The sites' own models use this one. No message depends on it, so it may be tuned.
warped = Warp()


@on_cpu
def warp(train_Y: Tensor) -> Tensor:
    """Put scores on the scale of the tuner's model: −log(1 + (max − y) / unit).

    That resolves the good scores best. The order is kept and the best becomes 0, so
    that is `best_f`. Gaps left by outliers are narrowed. Each value depends on the
    others: warp all of a site's scores together, in the order of its trials.

    Args:
        train_Y: `batch x n x 1`. Higher is better, and what is not finite is a failed
            trial, which comes last.

    Returns:
        `batch x n x 1`, all finite.
    """
    shape = tuple(check.instance("train_Y", train_Y, Tensor).shape)
    if len(shape) < 2 or shape[-1] != 1 or shape[-2] == 0:
        check.refuse("train_Y's shape", "batch x n x 1, with n at least 1", shape)
    scores = train_Y.detach()[..., 0].double()
    result = warped(scores.where(scores.isfinite(), math.nan))[..., None]
    return result.to(train_Y) if train_Y.is_floating_point() else result


def normal_ranks(scores: Tensor) -> Tensor:
    """Return normal quantiles of the ranks. Ties share one, and failures come last."""
    scores = scores.nan_to_num(-math.inf).contiguous()
    ordered = scores.sort().values
    below = torch.searchsorted(ordered, scores)
    up_to = torch.searchsorted(ordered, scores, right=True)
    return torch.special.ndtri((below + up_to).to(scores) / (2 * scores.shape[-1]))
