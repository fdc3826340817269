"""The public basis of the shared prior, and the update that a site sends in it."""

import math

import numpy as np
import torch
from torch import Tensor

from fedbotorch.models.scores import message_warp
from fedbotorch.space.encoded import EncodedSpace, graded_columns, reference_points

_DEGREE = 6
_MAX_FUNCTIONS = 64
_MIN_VARIANCE = 1e-3
# A main effect with more variance than this is kept, however large the space.
_LEADING_VARIANCE = 0.2
# How fast the variance falls with the degree, and how much of it pairs get.
_DECAY = 0.78
_PAIR = 0.25
# How strongly an update stresses the best scores over the worst.
_TILT = 1.5
_RIDGE = 2.0


class Basis:
    """Main effects and pairs ψ, centred over a domain: `... x d` to `... x K`.

    A number's effects are Legendre polynomials and a choice's are contrasts of its
    indicators. All of it has a closed form, so that every machine agrees.

    Attributes:
        variances: Each function's prior variance λ, `K`. They sum to 1.
        factors: Before centring, function k is the product of the polynomials with
            these coefficients k and K + k on the `monomials`, `1 + 6d x 2K`.
        groups: A number shared by the functions of the same parameters, `K`.
        concerns: 1.0 where a function depends on a column's parameter, `K x d`.
        reference: The points that stand for the whole domain, `c x d`.
        sees_all: Whether the reference points are all the valid points.
        graded: 1.0 for the columns with more than two values, `d`.
    """

    def __init__(self, domain: EncodedSpace) -> None:
        self.reference, self.graded = reference_points(domain), graded_columns(domain)
        self.sees_all = self.reference is domain.points
        effects, variances, owners = _effects(domain, self.reference)
        first, second, variances = _largest_products(domain, variances, owners)
        concerned = torch.stack([owners[first], owners[second]], -1)
        self.groups = concerned.unique(dim=0, return_inverse=True)[1]
        self.concerns = (concerned[..., None] == domain.owner).any(-2).double()
        self.variances = variances / variances.sum()
        self.factors = effects[:, torch.cat([first, second])]
        self._centre = self._products(self.reference).mean(0)

    def __call__(self, X: Tensor) -> Tensor:
        return self._products(X) - self._centre.to(X)

    def _products(self, X: Tensor) -> Tensor:
        return torch.mul(*(monomials(X) @ self.factors.to(X)).chunk(2, -1))


def summary(basis: Basis, X: Tensor, scores: Tensor) -> Tensor:
    """Fit where `batch x n` scores are best, and return a unit vector, `batch x K`.

    Scores that are all alike give zeros.
    """
    targets = message_warp(scores)
    spread = targets.std(-1, keepdim=True, correction=int(scores.shape[-1] > 1))
    targets = (_TILT * targets / spread.where(spread > 0, 1.0)).exp()
    targets = targets - targets.mean(-1, keepdim=True)
    design = basis(X) * basis.variances.sqrt()
    gram = design @ design.mT
    gram.diagonal(dim1=-2, dim2=-1).add_(_RIDGE)
    fit = (design.mT @ torch.linalg.solve(gram, targets[..., None]))[..., 0]
    norm = fit.norm(dim=-1, keepdim=True)
    return (fit / norm).where(norm > 1e-9, 0.0)


def monomials(X: Tensor) -> Tensor:
    """Return 1 and then each power of u = 2x − 1 for all columns, `... x 1 + 6d`."""
    u = 2 * X - 1
    square = u * u
    cube = square * u
    powers = [u, square, cube, square * square, square * cube, cube * cube]
    return torch.cat([u.new_ones(*u.shape[:-1], 1), *powers], -1)


def _effects(domain: EncodedSpace, reference: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """List the constant 1, and then the functions that depend on one parameter each.

    Returns:
        Their coefficients on the `monomials`, `1 + 6d x F`; their
        variances, `F`; and their parameters, `F`, with -1 for the constant.
    """
    dim = domain.dim
    decay = [_DECAY ** (k * (k + 1) / 2 - 1) for k in range(1, _DEGREE + 1)]
    effects, variances, owners = [np.eye(1, 1 + _DEGREE * dim)[0]], [1.0], [-1]

    def add(
        owner: int, rows: list[int], coefficients: np.ndarray, variance: float
    ) -> None:
        effects.append(np.zeros(1 + _DEGREE * dim))
        effects[-1][rows] = coefficients
        variances.append(variance)
        owners.append(owner)

    for owner, columns in enumerate(domain.columns):
        start, width = columns.start, columns.stop - columns.start
        if domain.numeric[start]:
            # A column with m values has only m - 1 effects.
            levels = len(reference[:, start].unique())
            for k in range(1, min(_DEGREE, levels - 1) + 1):
                rows = [0, *range(1 + start, 1 + k * dim, dim)]
                legendre = np.polynomial.legendre.leg2poly(np.eye(k + 1)[k])
                add(owner, rows, math.sqrt(2 * k + 1) * legendre, decay[k - 1])
        else:
            # Helmert's contrasts, with equal variances, treat all options alike.
            for k in range(1, width):
                contrast = np.append(np.ones(k), -k) * math.sqrt(width / (k * (k + 1)))
                rows = list(range(1 + start, 2 + start + k))
                add(owner, rows, contrast / 2, min(1.0, sum(decay) / (width - 1)))
    return (
        torch.from_numpy(np.stack(effects, -1)),
        torch.tensor(variances, dtype=torch.float64),
        torch.tensor(owners),
    )


def _largest_products(
    domain: EncodedSpace, variances: Tensor, owners: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the two effects and the variance of each function that is kept."""
    first, second = (owners[:, None] < owners).nonzero().unbind(-1)
    if not len(first):  # A domain of one point still needs an update of length 1.
        return torch.zeros(1).long(), torch.zeros(1).long(), variances
    parameters = len(owners.unique()) - 1
    is_contrast = torch.isin(owners, domain.owner[~domain.numeric])
    products = variances[first] * variances[second]
    products[first > 0] *= _PAIR / max(parameters - 1, 1)
    # Functions of equal variance stay or go together, so no tie is ever broken.
    limit = max(_MAX_FUNCTIONS, int((variances > _LEADING_VARIANCE).sum()))
    ranked = products.sort(descending=True).values
    floor = max(_MIN_VARIANCE, ranked[limit].item() if limit < len(ranked) else 0)
    kept = (products > floor * (1 + 1e-9)) | (is_contrast[second] & (first == 0))
    return first[kept], second[kept], products[kept]
