"""A domain as a whole: points that stand for it, and which columns have a middle."""

from functools import lru_cache

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.space.encoded import EncodedSpace

_REFERENCE_POINTS = 2048


def reference_points(domain: EncodedSpace) -> Tensor:
    """The same on every machine, `c x d`."""
    points = domain.points
    if points is None:
        return domain.snap(keyed.sobol(("reference",), _REFERENCE_POINTS, domain.dim))
    if len(points) <= _REFERENCE_POINTS:
        return points
    return points[
        keyed.uniform(("reference",), len(points)).argsort()[:_REFERENCE_POINTS]
    ]


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def graded_columns(domain: EncodedSpace) -> Tensor:
    """1.0 for each of the `d` columns that has values between its ends, else 0.0."""
    return (torch.tensor(levels(domain, reference_points(domain))) > 2).double()


def levels(domain: EncodedSpace, points: Tensor) -> list[int]:
    """How many values each column takes in `c x d` points, where it is active."""
    pairs = zip(points.T, domain.active(points).T > 0, strict=True)
    return [len(column[is_active].unique()) for column, is_active in pairs]
