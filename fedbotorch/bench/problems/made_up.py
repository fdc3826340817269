"""Made-up sites on any space, as closely related as is asked."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.acquisition.search import maximize
from fedbotorch.space import SearchSpace
from fedbotorch.space.extent import reference_points
from fedbotorch.space.search_space import Params

_WAVES = 128
# The lengthscale, and each parameter's effect over that of the next more important.
_LENGTHSCALE, _DECAY = 0.35, 0.8
# The share of waves that run along two parameters. The others run along one.
_INTERACTING = 0.3
# As in real tuning, bad settings differ more than good ones.
_SKEW = 0.5
# The spread of what a first score has besides the final one.
_EARLY_NOISE = 0.9


class MadeUpSites:
    """Each site's loss is a smooth random function, in part common to all.

    A loss is a regret, as on a table: 0 at the best setting, and 1 on average.

    Args:
        correlation: That between two sites' functions, in expectation.
    """

    def __init__(
        self, space: SearchSpace, sites: int, correlation: float, seed: int
    ) -> None:
        self._space, domain, key = space, space.domain, (seed, "made up")
        count = len(domain.columns)
        first, second, share = keyed.uniform((*key, "axes"), 3, _WAVES)
        first, second = (count * first).long(), (count * second).long()
        second = second.where(share < _INTERACTING, first)
        along = (domain.owner[:, None] == first) | (domain.owner[:, None] == second)
        waves = keyed.normal((*key, "waves"), domain.dim, _WAVES)
        self._frequencies = along * waves / _LENGTHSCALE
        places = keyed.uniform((*key, "order"), count).argsort().double()
        amplitudes = _DECAY ** places[first].maximum(places[second])
        self._phases = math.tau * keyed.uniform((*key, "phases"), _WAVES)
        references = self._waves(points := reference_points(domain))
        self._middle = references.mean(0)

        def draw(name: str, count: int) -> Tensor:
            weights = amplitudes * keyed.normal((*key, name), count, _WAVES)
            spread = (weights @ references.T).std(-1, correction=0, keepdim=True)
            return weights / spread.clamp_min(1e-9)

        common, own = draw("common", 1), draw("own", sites)
        self._weights = correlation**0.5 * common + (1 - correlation) ** 0.5 * own
        self._early = _EARLY_NOISE * draw("early", sites)
        heights = self._weights @ references.T
        tops, rows = heights.max(-1, keepdim=True)
        peaks = maximize(self._heights, domain, points[rows], tops, key)
        self._tops = tops.maximum(self._heights(peaks[:, None]))[:, 0]
        gaps = self._tops[:, None] - heights
        self._means = _skewed(gaps).mean(-1).clamp_min(1e-9)

    def loss(self, site: str, params: Params) -> float:
        return next(self.curve(1, site, params))

    def curve(self, steps: int, site: str, params: Params) -> Iterator[float]:
        """The loss after each step. Early ones are higher, and roughly in order."""
        row, waves = int(site), self._waves(self._space.encode(params))
        left = 1 - torch.arange(1, steps + 1, dtype=torch.float64) / steps
        gap = self._tops[row] - self._weights[row] @ waves
        gaps = gap + left * (2 + (self._early[row] * (waves - self._middle)).sum())
        yield from (_skewed(gaps) / self._means[row]).tolist()

    def _waves(self, X: Tensor) -> Tensor:
        return (X @ self._frequencies + self._phases).cos()

    def _heights(self, X: Tensor) -> Tensor:
        return (self._waves(X) @ self._weights[..., None])[..., 0]


def _skewed(gaps: Tensor) -> Tensor:
    return (_SKEW * gaps.clamp_min(0)).expm1()
