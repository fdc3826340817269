"""Expected improvement on a model's fast marginals."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP, correlation
from fedbotorch.models.guided import GuidedGP
from fedbotorch.space.encoded import EncodedSpace, graded_columns

# The loss in log improvement for each column at its bound, beyond the free ones.
_CORNER_COST, _FREE_COLUMNS = 0.4, 2
# The gain in log improvement for each standard deviation of a guiding prior.
PRIOR_BONUS = 1.5
# Under the shared GP that gain starts higher, and falls as 1/n after this many trials.
_EARLY_BONUS, _EARLY_TRIALS = 2.5, 3
# No point gains less than the site's best trial, up to the first height of the prior.
# Above the second it gains no more, since noise puts the highest peaks in corners.
_HIGHEST_FLOOR, _CEILING = 0.5, 1.5
# A point below that floor loses this much for each standard deviation, as the prior's
# correlation with at least so many of the site's scores rises through this range.
_LOSS, _PROVING_TRIALS, _PROVED = 6.0, 6, (0.2, 0.6)
# A prior's noise grows with the columns. Between these numbers of them, the loss in
# corners triples, and a further one begins once half of the columns are at a bound.
_MANY_COLUMNS, _FAR_CORNER_COST = (8, 12), 0.8
_ROOT_HALF, _PEAK = math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)


def expected_improvement(
    model: SharedPriorGP, incumbent_mask: Tensor | None = None
) -> Surface:
    """Return the log of the expected improvement on the best fitted training value.

    Args:
        incumbent_mask: Which training points may be the best, `b x n`; by default all.
    """
    marginals, best = model.marginals(), incumbent(model, incumbent_mask)
    return lambda X: log_improvement(*marginals(X), best)


def guided_improvement(
    model: GuidedGP, domain: EncodedSpace, incumbent_mask: Tensor | None = None
) -> Surface:
    """Return `expected_improvement` plus a bonus where the model's prior is high.

    That weighs the improvement by a belief about the optimum, as πBO does (Hvarfner
    et al., 2022). Corners are discounted as in `away_from_corners`, and more so
    beside a prior over many columns.
    """
    marginals, best = model.marginals_and_prior(), incumbent(model, incumbent_mask)
    bonus = _fading_bonus(model)

    def surface(X: Tensor) -> Tensor:
        mean, std, heights = marginals(X)
        return log_improvement(mean, std, best) + bonus(heights)

    if model.prior is None:
        return away_from_corners(surface, domain)
    more = float(np.interp(graded_columns(domain).sum().item(), _MANY_COLUMNS, (0, 1)))
    return away_from_corners(surface, domain, 1 + 2 * more, _FAR_CORNER_COST * more)


def _fading_bonus(model: GuidedGP) -> Callable[[Tensor], Tensor]:
    """Return a map from the prior's heights to the bonus, both `b x c`.

    The fading and the floor free a site whose optimum lies where the prior is low. A
    site whose own trials have proved the prior avoids such places.
    """
    if model.prior is None:
        return torch.zeros_like
    own, scores = model.prior(model.train_X), model.train_Y[..., 0]
    count, (low, high) = scores.shape[-1], _PROVED
    proof = ((correlation(own, scores) - low) / (high - low)).clamp(0, 1)
    proof = proof * (count >= _PROVING_TRIALS)
    floor = own.gather(-1, scores.argmax(-1, True)).clamp_max(_HIGHEST_FLOOR)
    gain = _EARLY_BONUS * min(1, _EARLY_TRIALS / count) * model.guidance()
    loss = _LOSS * proof

    def bonus(heights: Tensor) -> Tensor:
        shortfall = (floor - heights).relu()
        return gain * heights.maximum(floor).clamp_max(_CEILING) - loss * shortfall

    return bonus


def incumbent(model: SharedPriorGP, incumbent_mask: Tensor | None) -> Tensor:
    """Return the best fitted value among the masked training points, `b x 1`."""
    values = model.fitted_values()
    if incumbent_mask is not None:
        values = values.where(incumbent_mask, values.amin(-1, keepdim=True))
    return values.amax(-1, keepdim=True)


def guided(improvement: Surface, model: SharedPriorGP) -> Surface:
    """Add a bonus where the model's prior is high to any log improvement."""
    if (prior := model.prior) is None:
        return improvement
    if isinstance(model, GuidedGP):
        bonus = _fading_bonus(model)
        return lambda X: improvement(X) + bonus(prior(X))
    weight = PRIOR_BONUS * model.guidance()
    return lambda X: improvement(X) + weight * prior(X)


def log_improvement(mean: Tensor, std: Tensor, best: Tensor) -> Tensor:
    return std.log() + log_unit_improvement((mean - best) / std)


def away_from_corners(
    improvement: Surface,
    domain: EncodedSpace,
    factor: float = 1.0,
    far_cost: float = 0.0,
) -> Surface:
    """Discount the log improvement where many parameters lie near their bounds.

    A GP is least sure there, but ranges are chosen to hold the optimum. The discount
    is bounded, so clear evidence for a corner overrules it.

    Args:
        factor: Multiplies the usual loss.
        far_cost: A further loss for each column at its bound, beyond half of them.
    """
    graded = graded_columns(domain)
    if graded.sum() <= _FREE_COLUMNS:
        return improvement
    half = max(_FREE_COLUMNS, graded.sum().item() / 2)

    def surface(X: Tensor) -> Tensor:
        reach = (2 * X - 1).square() @ graded.to(X)
        loss = _CORNER_COST * factor * (reach - _FREE_COLUMNS).relu()
        return improvement(X) - loss - far_cost * (reach - half).relu()

    return surface


def log_unit_improvement(u: Tensor) -> Tensor:
    """Return log(φ(u) + uΦ(u)), without underflow for a very negative `u`."""
    # Above 10 the improvement is u; below -1e4 only the square matters.
    z, capped = u.clamp(-1e4, 10).mul_(-_ROOT_HALF), u.clamp_max(10)
    # This is (φ + uΦ) / exp(−u²/2), over 10. The next line's clamp restores the 10.
    ratio = (z * torch.special.erfcx(z)).mul_(-_ROOT_HALF / 10).add_(_PEAK / 10)
    return (ratio * u.clamp_min(10)).log().addcmul_(capped, capped, value=-0.5)
