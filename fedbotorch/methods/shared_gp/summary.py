"""What a site sends for the shared GP."""

import torch
from torch import Tensor

from fedbotorch.methods.shared_gp.features import Features
from fedbotorch.models.scores import message_warp, normal_ranks

# The weights mix the scores' ranks with this share of their warped values, and stress
# the best over the worst by this much.
_WARPED, _TILT = 0.4, 0.8
_RIDGE = 1e-2


def summary(features: Features, X: Tensor, scores: Tensor) -> Tensor:
    """A unit vector towards the best of `batch x n` scores, `batch x K`.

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
    """(ΦΦᵀ + ridge)^(−1/2) Φ, for the centred and scaled `batch x n x K` values Φ.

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
