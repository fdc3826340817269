"""Maximise one function for each site, all sites at once."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch import keyed
from fedbotorch.models.base import Surface
from fedbotorch.space.encoded import EncodedSpace

# Scores this close count as equal, so that rounding never decides between them.
_TIE = 1e-9
# The most pairs of a candidate and a trial in one call, so that it stays in the cache.
_CHUNK = 80_000
# The number of Sobol candidates: a base, more for each column, and a limit.
_SPREAD_BASE, _SPREAD_PER_COLUMN, _MAX_SPREAD = 64, 32, 1024
# Stretching them by this much at each end puts a few on the faces, where optima lie.
_STRETCH = 0.02
# The number of variations of the best trials, and the range of log10 of their sizes.
_NEARBY, _LOG_REACHES = 48, (-2.3, -0.7)
# No small move changes a choice, so a variation draws some parameters afresh. These
# are the chances for a number and for a choice, times the number of parameters.
_AFRESH = (0.2, 0.7)
# How many of the Sobol candidates climb, and how many of the variations.
_STARTS = (2, 1)
_STEPS = 7
_MAX_FIRST_STRIDE = 0.2
# A stride's factor after an overshoot, and its growth while the slope keeps its sign.
_BACK_OFF, _GROWTH = 0.4, 0.2
_PROBE = 2.0**-16


def maximize(
    surface: Surface,
    domain: EncodedSpace,
    tried: Tensor,
    scores: Tensor,
    key: keyed.Key,
    seeds: Tensor | None = None,
) -> Tensor:
    """Return each site's best point that it has not tried, `b x d`.

    A listed domain is searched in full. Any other is screened, everywhere and around
    each site's best trials, and the leading points then climb.

    Args:
        tried: The sites' trials, `b x n x d`.
        scores: Their scores, `b x n`, with NaN for a failure.
        key: Keys the candidates, which all sites share.
        seeds: Further valid points to screen, `c x d`.
    """
    sites = len(tried)
    if domain.points is not None:
        listed = _screen(surface, domain.points, tried)
        return best_untried(domain.points, listed, domain, tried)

    everywhere = _spread(domain, key)
    nearby, reach = _around_best(domain, everywhere, tried, scores, key)
    if seeds is not None:
        everywhere = torch.cat([seeds, everywhere])
    spacing = min(_MAX_FIRST_STRIDE, 0.5 * len(everywhere) ** (-1 / domain.dim))
    groups = [(everywhere, torch.full_like(everywhere[:, 0], spacing)), (nearby, reach)]
    points, values, starts, strides = [], [], [], []
    for (candidates, stride), count in zip(groups, _STARTS, strict=True):
        values.append(_screen(surface, candidates, tried))
        points.append(candidates.expand(sites, -1, -1))
        leaders = _leaders(values[-1], count)
        starts.append(points[-1].take_along_dim(leaders[..., None], -2))
        strides.append(stride[leaders])
    if domain.numeric.any():
        path, heights = _climb(
            surface, domain, torch.cat(starts, 1), torch.cat(strides, 1)
        )
        points, values = points + path, values + heights
    return best_untried(torch.cat(points, 1), torch.cat(values, 1), domain, tried)


def best_untried(
    points: Tensor, values: Tensor, domain: EncodedSpace, tried: Tensor
) -> Tensor:
    """Return the row of `[b x] c x d` with the highest of `b x c` values, as `b x d`.

    A site repeats a point only when it has tried them all.
    """
    repeats = domain.is_among(points, tried)
    repeats &= ~repeats.all(-1, keepdim=True)
    winner = _leaders(values.masked_fill(repeats, -math.inf), 1)
    return points.expand(len(tried), -1, -1).take_along_dim(winner[..., None], -2)[:, 0]


def _leaders(values: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` highest values. The first wins a near-tie."""
    leaders = []
    for _ in range(count):
        is_top = values >= values.amax(-1, keepdim=True) - _TIE
        leaders.append(is_top.max(-1, keepdim=True).indices)
        values = values.scatter(-1, leaders[-1], -math.inf)
    return torch.cat(leaders, -1)


def _screen(surface: Surface, candidates: Tensor, tried: Tensor) -> Tensor:
    sites, trials, _ = tried.shape
    chunks = candidates.split(max(16, _CHUNK // (sites * max(trials, 10))), -2)
    return torch.cat([surface(chunk).expand(sites, -1) for chunk in chunks], -1)


def _spread(domain: EncodedSpace, key: keyed.Key) -> Tensor:
    count = min(_SPREAD_BASE + _SPREAD_PER_COLUMN * domain.dim, _MAX_SPREAD)
    points = keyed.sobol((*key, "everywhere"), count, domain.dim)
    stretched = (1 + 2 * _STRETCH) * points - _STRETCH
    return domain.spread(torch.where(domain.numeric, stretched, points))


def _around_best(
    domain: EncodedSpace, donors: Tensor, tried: Tensor, scores: Tensor, key: keyed.Key
) -> tuple[Tensor, Tensor]:
    """Return variations of the best trials, `b x c x d`, and the size of each, `c`."""
    ranking = scores.nan_to_num(-math.inf).argsort(descending=True, stable=True)
    # Half vary the best trial, and a quarter each the second and the third.
    ranks = (
        torch.tensor([0, 1, 0, 2]).repeat(_NEARBY // 4).clamp_max(tried.shape[1] - 1)
    )
    centres = tried.take_along_dim(ranking[:, ranks, None], -2)
    reach = torch.logspace(*_LOG_REACHES, _NEARBY, dtype=torch.float64)
    moved = centres + reach[:, None] * keyed.normal(
        (*key, "nearby"), _NEARBY, domain.dim
    )
    parameters = len(domain.columns)
    chance = keyed.uniform((*key, "afresh"), _NEARBY, parameters)[:, domain.owner]
    afresh = chance * parameters < torch.where(domain.numeric, *_AFRESH)
    return domain.snap(torch.where(afresh, donors[:_NEARBY], moved)), reach


def _climb(
    surface: Surface, domain: EncodedSpace, starts: Tensor, strides: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Climb by Rprop from `b x k x d`, and return every point visited with its value.

    Rprop reads only the slope's sign. It needs no line search and no scale, and
    rounding does not build up along the way. The sign comes from a probe along each
    column: on tensors this small, one wider call costs less than autograd.
    """
    position, point = starts, starts
    strides = strides[..., None].expand_as(starts)[..., domain.numeric]
    axes = torch.eye(domain.dim, dtype=starts.dtype)[domain.numeric]
    offsets = pad(axes * _PROBE, (0, 0, 1, 0))
    previous = torch.zeros_like(strides)
    points, values = [], []
    for _ in range(_STEPS):
        inwards = (0.5 + _PROBE / 3 - point).sign()
        probes = torch.addcmul(point[..., None, :], inwards[..., None, :], offsets)
        heights = surface(probes.flatten(1, 2)).reshape(probes.shape[:-1])
        points.append(point)
        values.append(heights[..., 0])
        rise = heights[..., 1:] - heights[..., :1]
        direction = rise.sign() * (rise.abs() > _TIE) * (inwards @ axes.mT)
        agreement = direction * previous
        strides = strides * torch.where(
            agreement < 0, _BACK_OFF, 1 + _GROWTH * agreement
        )
        position = (position + (strides * direction) @ axes).clamp(0, 1)
        point, previous = domain.snap(position), direction
    return [*points, point], [*values, surface(point)]
