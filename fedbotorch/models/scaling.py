"""Warnings of data on a wrong scale. BoTorch's `validate_input_scaling` mutes them."""

import warnings

from botorch import settings
from botorch.exceptions import InputDataWarning
from torch import Tensor

# Finite differences and rounding step this far outside.
_SLACK = 1e-3
# Fewer scores than this have no scale to speak of.
_FEW = 3
_SPREADS, _OFFSET = (0.25, 4.0), 2.0


def warn_if_outside(X: Tensor, name: str) -> None:
    if not X.numel() or settings.validate_input_scaling.off():
        return
    low, high = X.detach().aminmax()
    if low < -_SLACK or high > 1 + _SLACK:
        warn(
            f"{name} takes points of the unit cube, and got some outside it. Use "
            "`space.encode`, or `Normalize` with `bounds=`, or a prior with `raw=True`"
        )


def warn_if_unscaled(Y: Tensor) -> None:
    if Y.shape[-2] < _FEW or not Y.numel() or settings.validate_input_scaling.off():
        return
    spread, (low, high) = Y.detach().std(-2), _SPREADS
    is_off = (
        (spread > 0) & (spread < low) | (spread > high) | (Y.mean(-2).abs() > _OFFSET)
    )
    if is_off.any():
        warn("train_Y is far from mean 0 and variance 1, which this model assumes")


def warn(message: str) -> None:
    warnings.warn(message, InputDataWarning, stacklevel=4)
