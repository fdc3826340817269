"""The default method: each site votes once, and nobody has to be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.messages import Broadcast
from fedbotorch.models.base import Surface
from fedbotorch.optimizers import Optimizer, PublicContext, SiteBatch
from fedbotorch.optimizers.surrogates import score_model
from fedbotorch.sharing.ballots.decoding import Prior, decoded
from fedbotorch.sharing.ballots.optimizer import BallotOptimizer
from fedbotorch.sharing.ballots.settings import MAX_OPTIONS, public_points
from fedbotorch.sharing.base import Sharing
from fedbotorch.space.encoded import RESOLUTION, EncodedSpace

# This puts a setting that breaks a limit behind all that do not, as `Tuner.best` does.
_BREACH = 1e3


@dataclass(frozen=True, kw_only=True)
class Ballots(Sharing):
    """Each site says which of its initial trials was best, by randomised response.

    Those trials are on public settings. The guarantee is pure ε, against everyone, and
    there is no server and no waiting. See [how it works](methods.md#ballots).

    Settings that are coordinated across the roster gained 3% on the benchmark tables,
    but no site could then join late. Ballots of 2 or 4 settings, mirrored or optimised
    designs, and a likelihood for choices gained about 1% or nothing.

    Args:
        common: Whether all sites vote on the same settings, to choose one for a model
            that they train together. `Federation.recommend` then ranks those. ε covers
            the votes, and not the joint training.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> start, method = [{"x": 0.9}, {"x": 0.25}], fb.Ballots(common=True)
        >>> terms = {"privacy": fb.Privacy(epsilon=3), "start": start, "method": method}
        >>> federation = fb.Federation(space, 12, trials=3, **terms)
        >>> result = fb.simulate(federation, lambda site, p: (p["x"] - 0.25) ** 2)
        >>> federation.recommend(result.broadcasts)
        [{'x': 0.25}]
    """

    common: bool = False
    default_initial: ClassVar[int] = 3

    def __post_init__(self) -> None:
        check.instance("common", self.common, bool)

    def initial_trials(self, starts: int) -> int:
        if self.common:
            return max(self.default_initial, starts)
        return super().initial_trials(starts)

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        return (initial,) if initial > 1 else ()

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        return 1, 1

    def options(self, campaign: PublicContext) -> int:
        """Return the number of settings on a ballot, k."""
        return min(campaign.initial, MAX_OPTIONS)

    def points(self, campaign: PublicContext, names: Sequence[str]) -> Tensor:
        """Return the named sites' public settings in the unit cube, `b x k x d`."""
        return public_points(campaign, [""] * len(names) if self.common else names)

    def is_starting(self, sites: SiteBatch) -> bool:
        if super().is_starting(sites):
            return True
        if not sites.campaign.schedule or self._have_all_scores(sites):
            return False
        return bool(self._untried(sites).any())

    def start(self, sites: SiteBatch) -> Tensor:
        if not (untried := self._untried(sites)).any():
            return super().start(sites)
        points = self.points(sites.campaign, sites.names)
        return points[range(len(sites)), untried.int().argmax(-1)]

    def has_scores(self, sites: SiteBatch) -> Tensor:
        """Tell which sites have finished a trial on each public setting, `b`."""
        return self._matches(sites, sites.X).any(-1).all(-1)

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        """Return the scores of the public settings, `b x k`, with NaN for a failure.

        They stay at the site: the library turns them into a randomised choice. If a
        site has not tried them all, its model's estimates stand in for its scores.
        """
        matches, Y = self._matches(sites, sites.X), sites.Y
        if sites.margins is not None:
            Y = Y - _BREACH * (sites.margins < 0).any(-1)
        scores = Y[:, None].where(matches, math.nan).nanmean(-1)
        is_tried = matches.any(-1)
        if is_tried.all() or not sites.finished:
            return scores
        points = self.points(sites.campaign, sites.names)
        estimates, _ = score_model(sites).marginals()(points)
        estimates = estimates.masked_fill(is_tried & scores.isnan(), math.nan)
        return scores.where(is_tried.all(-1, keepdim=True), estimates)

    def prior(
        self, campaign: PublicContext, broadcasts: Sequence[Broadcast]
    ) -> Surface:
        names = tuple(voter.site for each in broadcasts for voter in each.voters)
        choices = tuple(int(n) for each in broadcasts for n in each.vectors[0].tolist())
        return _prior(self, campaign, names, choices)

    @property
    def optimizer(self) -> Optimizer:
        return BallotOptimizer()

    def _have_all_scores(self, sites: SiteBatch) -> bool:
        """Return `has_scores(sites).all()`, which stays true as trials are added."""
        if sites.caches and all("has scores" in cache for cache in sites.caches):
            return True
        if is_done := bool(self.has_scores(sites).all()):
            for cache in sites.caches:
                cache["has scores"] = True
        return is_done

    def _untried(self, sites: SiteBatch) -> Tensor:
        """Tell which public settings are still to be tried, and can be now, `b x k`."""
        untried = ~self._matches(sites, sites.taken).any(-1)
        if sites.region is None:
            return untried
        return untried & sites.region.holds(self.points(sites.campaign, sites.names))

    def _matches(self, sites: SiteBatch, X: Tensor) -> Tensor:
        """Tell which of `b x n x d` points are which public setting, `b x k x n`."""
        points = self.points(sites.campaign, sites.names)
        return torch.cdist(points, X, p=math.inf) <= RESOLUTION


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _prior(
    method: Ballots,
    campaign: PublicContext,
    names: tuple[str, ...],
    choices: tuple[int, ...],
) -> Prior:
    # Some name is needed for the shape, even before anyone has voted.
    points = method.points(campaign, names or [""])[: len(names)]
    return decoded(campaign, points, torch.tensor(choices, dtype=torch.long))
