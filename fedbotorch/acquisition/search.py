"""Maximise one function for each site, all sites at once."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import hardshrink, pad

from fedbotorch import keyed
from fedbotorch.models.base import Surface
from fedbotorch.space.encoded import EncodedSpace

# Scores this close count as equal, so that rounding never decides between them.
_TIE = 1e-9
# The most pairs of a candidate and a trial in one call, so that it stays in the cache.
_CHUNK = 80_000
# With fewer candidates in a call, reading the sites' models would take the most time.
_MIN_CANDIDATES = 24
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
        tried: The sites' trials, `b x n x d`. The surface gets points on their device.
        scores: Their scores, `b x n`, with NaN for a failure.
        key: Keys the candidates, which all sites share.
        seeds: Further valid points to screen, `c x d`.
    """
    sites, device = len(tried), tried.device
    if device.type != "cpu":
        # The candidates and the climb are small. Only the surface needs the device.
        on_host = tried.cpu(), scores.cpu(), key, seeds
        best = maximize(lambda X: surface(X.to(device)).cpu(), domain, *on_host)
        return best.to(device)
    if domain.points is not None:
        listed = _screen(surface, domain.points, tried)
        return best_untried(domain.points, listed, domain, tried)

    everywhere = _spread(domain, key)
    nearby, reach = _around_best(domain, everywhere, tried, scores, key)
    if seeds is not None:
        everywhere = torch.cat([seeds, everywhere])
    spacing = min(_MAX_FIRST_STRIDE, 0.5 * len(everywhere) ** (-1 / domain.dim))
    points = [everywhere.expand(sites, -1, -1), nearby]
    if sites == 1:
        # One call is cheaper. With more sites, shared candidates save more than that.
        screened = _screen(surface, torch.cat(points, 1), tried)
        values = list(screened.split([len(everywhere), _NEARBY], 1))
    else:
        values = [_screen(surface, each, tried) for each in (everywhere, nearby)]
    if domain.numeric.any():
        far, near = map(_leaders, values, _STARTS)
        starts = torch.cat([everywhere[far], _rows(nearby, near)], 1)
        strides = torch.cat([reach.new_full(far.shape, spacing), reach[near]], 1)
        path, heights = _climb(surface, domain, starts, strides)
        points, values = [*points, path], [*values, heights]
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
    return _rows(points.expand(len(tried), -1, -1), winner)[:, 0]


def _rows(points: Tensor, indices: Tensor) -> Tensor:
    """Pick `b x k` rows of `b x c x d` points."""
    return points.gather(-2, indices[..., None].expand(-1, -1, points.shape[-1]))


def _leaders(values: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` highest values. The first wins a near-tie."""
    is_top = values >= values.amax(-1, keepdim=True) - _TIE
    first = is_top.max(-1, keepdim=True).indices
    if count == 1:
        return first
    others = _leaders(values.scatter(-1, first, -math.inf), count - 1)
    return torch.cat([first, others], -1)


def _screen(surface: Surface, candidates: Tensor, tried: Tensor) -> Tensor:
    sites, trials, _ = tried.shape
    size = max(_MIN_CANDIDATES, _CHUNK // (sites * max(trials, 10)))
    chunks = candidates.split(size, -2)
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
    ranks = [min(rank, tried.shape[1] - 1) for rank in (0, 1, 0, 2)]
    centres = _rows(tried, ranking[:, ranks].repeat(1, _NEARBY // 4))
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
) -> tuple[Tensor, Tensor]:
    """Climb by Rprop from `b x k x d`, and return every point visited with its value.

    Rprop reads only the slope's sign. It needs no line search and no scale, and
    rounding does not build up along the way. The sign comes from a probe along each
    column: on tensors this small, one wider call costs less than autograd.
    """
    # The probes have a dimension of their own, so points are `b x k x 1 x d` here.
    position = point = starts[..., None, :]
    offsets, places = _probes(domain)
    # A stride's factor, indexed by the product of its last two directions: 0, 1 or -1.
    factors = starts.new_tensor([1, 1 + _GROWTH, _BACK_OFF])
    middle, previous = starts.new_tensor(0.5 + _PROBE / 3), torch.zeros_like(point)
    strides, points, values = strides[..., None, None], [], []
    for _ in range(_STEPS):
        inwards = (middle - point).sign_()
        probes = torch.addcmul(point, inwards, offsets)
        heights = surface(probes.flatten(1, 2)).reshape(*point.shape[:-1], -1)
        points.append(point)
        values.append(own := heights[..., :1])
        rise = heights.index_select(-1, places).sub_(own)
        direction = hardshrink(rise, _TIE).sign_().mul_(inwards)
        strides = strides * factors.take((direction * previous).long())
        position = torch.addcmul(position, strides, direction).clamp_(0, 1)
        point, previous = domain.snap(position), direction
    visited = torch.cat([*points, point], 1)[..., 0, :]
    last = surface(point[..., 0, :])
    return visited, torch.cat([torch.cat(values, 1)[..., 0, 0], last], 1)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _probes(domain: EncodedSpace) -> tuple[Tensor, Tensor]:
    """Return the offsets of a point and its probes, and the row of each column's probe.

    A choice has no probe, so the point's own row stands in and shows no rise.
    """
    axes = torch.eye(domain.dim, dtype=torch.float64)[domain.numeric]
    return pad(axes * _PROBE, (0, 0, 1, 0)), domain.numeric.cumsum(0) * domain.numeric
