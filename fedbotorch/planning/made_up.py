"""Makes up objectives on any space, with a chosen correlation between the sites."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.acquisition.search import maximize
from fedbotorch.space import SearchSpace
from fedbotorch.space.encoded import reference_points
from fedbotorch.space.search_space import Params

# A function is a weighted sum of this many cosines, or random Fourier features.
_FEATURES = 128
# Each parameter has _DECAY times the effect of the next more important one.
_LENGTHSCALE, _DECAY = 0.35, 0.8
# This share of the features depends on two parameters, and the others on one.
_INTERACTING = 0.3
# As in real tuning, bad settings differ more than good ones.
_SKEW = 0.5
# The standard deviation of the part of an early score that the final one lacks.
_EARLY_NOISE = 0.9


class MadeUpSites:
    """Each site's loss is a smooth random function, in part common to all.

    A loss is a normalised regret: 0 at the best setting, and 1 on average. The form of
    the functions was chosen with the tables `har_mlp`, `lcbench_surrogate` and `svm` in
    view, so those are no fair test of a rehearsal.

    Args:
        correlation: The expected correlation between two sites' functions.
    """

    def __init__(
        self, space: SearchSpace, sites: int, correlation: float, seed: int
    ) -> None:
        self._space, domain, key = space, space.domain, (seed, "made up")
        count = len(domain.columns)
        first, second, share = keyed.uniform((*key, "axes"), 3, _FEATURES)
        first, second = (count * first).long(), (count * second).long()
        second = second.where(share < _INTERACTING, first)
        along = (domain.owner[:, None] == first) | (domain.owner[:, None] == second)
        normal = keyed.normal((*key, "waves"), domain.dim, _FEATURES)
        self._frequencies = along * normal / _LENGTHSCALE
        places = keyed.uniform((*key, "order"), count).argsort().double()
        amplitudes = _DECAY ** places[first].maximum(places[second])
        self._phases = math.tau * keyed.uniform((*key, "phases"), _FEATURES)
        references = self._features(points := reference_points(domain))
        self._middle = references.mean(0)

        def draw(name: str, count: int) -> Tensor:
            weights = amplitudes * keyed.normal((*key, name), count, _FEATURES)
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
        """Yield the loss after each step. Early losses are higher, and rank roughly."""
        row, features = int(site), self._features(self._space.encode(params))
        left = 1 - torch.arange(1, steps + 1, dtype=torch.float64) / steps
        gap = self._tops[row] - self._weights[row] @ features
        gaps = gap + left * (2 + (self._early[row] * (features - self._middle)).sum())
        yield from (_skewed(gaps) / self._means[row]).tolist()

    def _features(self, X: Tensor) -> Tensor:
        return (X @ self._frequencies + self._phases).cos()

    def _heights(self, X: Tensor) -> Tensor:
        return (self._features(X) @ self._weights[..., None])[..., 0]


def _skewed(gaps: Tensor) -> Tensor:
    return (_SKEW * gaps.clamp_min(0)).expm1()
