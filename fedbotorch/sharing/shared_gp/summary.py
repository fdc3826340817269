"""What a site tries first for the shared GP, and what it sends."""

import torch
from torch import Tensor

from fedbotorch.models.scores import message_warp, normal_ranks
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.optimizers.design import initial_point
from fedbotorch.sharing.features import Features
from fedbotorch.space.encoded import graded_columns

# The weights mix the scores' ranks with this share of their warped values, and stress
# the best over the worst by this much.
_WARPED, _TILT = 0.4, 0.8
_RIDGE = 1e-2
# The share of each range, around its middle, in which the first trial lies.
_MIDDLE = 0.3
# With no more ranges than this, a Latin hypercube comes near the middle by itself.
_FEW = 2


def starting_point(sites: SiteBatch) -> Tensor:
    """Return the next point, `b x d`, of a Latin hypercube that starts near the middle.

    With many parameters, random points are all about as far from the middle. One that
    lies near it lets the first release say whether the middle is good.
    """
    graded = graded_columns(sites.campaign.domain)
    is_inwards = sites.step == 0 and graded.sum().item() > _FEW
    margin = (graded * (1 - _MIDDLE) / 2 * is_inwards).expand(len(sites), -1)
    return initial_point(sites, margin, 1 - margin)


def summary(features: Features, X: Tensor, scores: Tensor) -> Tensor:
    """Return a unit vector towards the best of `batch x n` scores, `batch x K`.

    Scores that are all alike give zeros.
    """
    ranks = _standardised(normal_ranks(scores))
    gaps = _standardised(message_warp(scores))
    weights = (_TILT * ranks.lerp(gaps, _WARPED)).exp()
    weights = weights - weights.mean(-1, keepdim=True)
    vector = (weights[..., None, :] @ whitened(features, features(X)))[..., 0, :]
    norm = vector.norm(dim=-1, keepdim=True)
    return (vector / norm).where(norm > 1e-9, 0.0)


def whitened(features: Features, values: Tensor) -> Tensor:
    """Return (ΦΦᵀ + ridge)^(−1/2) Φ, for centred and scaled `batch x n x K` values Φ.

    Every contrast between the trials then takes the same share of an update's norm.
    """
    design = (values - values.mean(-2, keepdim=True)) * features.variances.sqrt()
    left, singular, right = torch.linalg.svd(design, full_matrices=False)
    return (
        left * (singular / (singular.square() + _RIDGE).sqrt())[..., None, :]
    ) @ right


def _standardised(values: Tensor) -> Tensor:
    centred = values - values.mean(-1, keepdim=True)
    spread = centred.square().mean(-1, keepdim=True).sqrt()
    return centred / spread.clamp_min(1e-12)
