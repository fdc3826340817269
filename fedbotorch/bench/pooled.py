"""A reference with no privacy: what pooling the sites' trials themselves would gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.messages import Broadcast
from fedbotorch.models.base import Surface
from fedbotorch.models.matern import Matern52Kernel, fit_hyperparameters
from fedbotorch.models.scores import warped
from fedbotorch.optimizers import PublicContext, SiteBatch
from fedbotorch.sharing import SharedGP
from fedbotorch.space.encoded import EncodedSpace

# The trials past the initial ones after which the sites pool.
_RELEASES = (0, 2, 5, 9, 15)
# Later trials crowd a site's optimum, so its first ones set its level.
_LEVEL_TRIALS = 5
# The GP takes this many candidates at most, the most tried first.
_MAX_POINTS = 1000
# The share of the pooled lengthscales' differences that a site's GP expects.
_SHIFT = 0.7


@dataclass(frozen=True, kw_only=True)
class Pooled(SharedGP):
    """The shared GP, but fitted to every site's scores. For candidate lists only."""

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        return tuple(initial + past for past in _RELEASES if initial + past < trials)

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        return 1, 2 * len(_candidates(domain))

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        """Send each candidate's standardised score, and then whether it was tried."""
        domain, scores = sites.campaign.domain, warped(sites.Y)
        scores = scores - scores[:, :_LEVEL_TRIALS].mean(-1, keepdim=True)
        scores = scores / scores.std(-1, keepdim=True, correction=0).clamp_min(1e-12)
        tried = domain.nearest(sites.X.flatten(0, 1)).reshape(scores.shape)
        zeros = scores.new_zeros(len(sites), len(_candidates(domain)))
        parts = (scores, torch.ones_like(scores))
        return torch.cat([zeros.scatter_add(1, tried, part) for part in parts], -1)

    def prior(
        self, campaign: PublicContext, broadcasts: Sequence[Broadcast]
    ) -> Surface:
        return _fit(campaign, tuple(broadcasts[-1].vectors[0].tolist()))


class _PooledMean:
    """The posterior mean of a GP, with mean 0 and spread 1 over the candidates."""

    def __init__(self, candidates: Tensor, sums: Tensor, counts: Tensor) -> None:
        rows = counts.argsort(descending=True, stable=True)[:_MAX_POINTS]
        rows = rows[counts[rows] > 0.5]
        X, counts, means = candidates[rows], counts[rows], (sums / counts)[rows, None]
        means = (means - means.mean()) / means.std(correction=0).clamp_min(1e-12)
        logs = fit_hyperparameters(X, means, torch.ones_like(means)).clone()
        lengthscales, (signal, noise) = logs[:-2], logs[-2:].exp()
        self._kernel = Matern52Kernel(lengthscales).against(X)
        # The fitted noise is that of a typical candidate, and repeats average theirs.
        noises = noise / (counts * counts.reciprocal().mean())
        gram = signal * self._kernel(X) + 1 + noises.diag()
        self._weights, self._offset = torch.linalg.solve(gram, means[:, 0]), 0.0
        heights = torch.cat([self(part) for part in candidates.split(4096)])
        spread = heights.std(correction=0).clamp_min(1e-12)
        self._weights = self._weights / spread
        self._offset = (heights.mean() / spread).item()
        self.trust = torch.ones_like(spread)
        self.lengthscale_shifts = _SHIFT * (lengthscales - lengthscales.mean())

    def __call__(self, X: Tensor) -> Tensor:
        return self._kernel(X) @ self._weights - self._offset

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@lru_cache(maxsize=2)
def _fit(campaign: PublicContext, released: tuple[float, ...]) -> _PooledMean:
    candidates = _candidates(campaign.domain)
    sums, counts = (candidates.new_tensor(released) * campaign.size).chunk(2)
    return _PooledMean(candidates, sums, counts)


def _candidates(domain: EncodedSpace) -> Tensor:
    if domain.points is None:
        check.refuse("the problem for 'pooled'", "a table", "a continuous space")
    return domain.points
