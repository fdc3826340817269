"""Expected improvement on a model's fast marginals."""

import math

import torch
from torch import Tensor

from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.guided import GuidedGP
from fedbotorch.space.encoded import EncodedSpace, graded_columns

# The loss in log improvement for each column at its bound, beyond the free ones.
_CORNER_COST, _FREE_COLUMNS = 0.4, 2
# The gain in log improvement for each standard deviation of a guiding prior.
PRIOR_BONUS = 1.5


def expected_improvement(
    model: SharedPriorGP, incumbent_mask: Tensor | None = None
) -> Surface:
    """Return the log of the expected improvement on the best fitted training value.

    Args:
        incumbent_mask: Which training points may be the best, `b x n`; by default all.
    """
    marginals, best = model.marginals(), _incumbent(model, incumbent_mask)
    return lambda X: log_improvement(*marginals(X), best)


def guided_improvement(
    model: GuidedGP, incumbent_mask: Tensor | None = None
) -> Surface:
    """Return `expected_improvement` plus a bonus where the model's prior is high.

    That weighs the improvement by a belief about the optimum, as πBO does (Hvarfner
    et al., 2022).
    """
    marginals, best = model.marginals_and_guide(), _incumbent(model, incumbent_mask)

    def surface(X: Tensor) -> Tensor:
        mean, std, guide = marginals(X)
        return log_improvement(mean, std, best).add(guide, alpha=PRIOR_BONUS)

    return surface


def _incumbent(model: SharedPriorGP, incumbent_mask: Tensor | None) -> Tensor:
    values = model.fitted_values()
    if incumbent_mask is not None:
        values = values.where(incumbent_mask, values.amin(-1, keepdim=True))
    return values.amax(-1, keepdim=True)


def guided(improvement: Surface, model: SharedPriorGP) -> Surface:
    """Add the bonus of `guided_improvement` to any log improvement."""
    if (prior := model.prior) is None:
        return improvement
    weight = PRIOR_BONUS * model.guidance()
    return lambda X: improvement(X) + weight * prior(X)


def log_improvement(mean: Tensor, std: Tensor, best: Tensor) -> Tensor:
    return std.log() + log_unit_improvement((mean - best) / std)


def away_from_corners(improvement: Surface, domain: EncodedSpace) -> Surface:
    """Discount the log improvement where many parameters lie near their bounds.

    A GP is least sure there, but ranges are chosen to hold the optimum. The discount
    is bounded, so clear evidence for a corner overrules it.
    """
    graded = graded_columns(domain)
    if graded.sum() <= _FREE_COLUMNS:
        return improvement

    def surface(X: Tensor) -> Tensor:
        excess = ((2 * X - 1).square() @ graded - _FREE_COLUMNS).relu()
        return improvement(X) - _CORNER_COST * excess

    return surface


def log_unit_improvement(u: Tensor) -> Tensor:
    """Return log(φ(u) + uΦ(u)), without underflow for a very negative `u`."""
    # Above 10 the improvement is u; below -1e4 only the square matters.
    inner = u.clamp(-1e4, 10)
    ratio = inner / 2 * torch.special.erfcx(-inner / math.sqrt(2))
    scaled = (ratio + 1 / math.sqrt(2 * math.pi)) * u.clamp_min(10) / 10
    return scaled.log() - u.clamp_max(10).square() / 2
