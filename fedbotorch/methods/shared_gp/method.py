"""The default method: sites learn one function together, and each is guided by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar

import torch
from torch import Tensor

from fedbotorch.messages import Broadcast
from fedbotorch.methods.base import Method
from fedbotorch.methods.local import Releases, informed_model, local_choice, releases_of
from fedbotorch.methods.shared_gp.decoding import Belief, before_any_round, updated
from fedbotorch.methods.shared_gp.design import starting_point
from fedbotorch.methods.shared_gp.features import Features
from fedbotorch.methods.shared_gp.prior import Prior
from fedbotorch.methods.shared_gp.summary import summary
from fedbotorch.methods.sites import Campaign, Sites
from fedbotorch.models.guided import GuidedGP
from fedbotorch.models.prior import PriorMean, TrustedPrior
from fedbotorch.space.encoded import EncodedSpace
from fedbotorch.space.extent import graded_columns

# The trials past the initial ones after which the server releases.
_RELEASES = (0, 2, 5)


@dataclass(frozen=True, kw_only=True)
class SharedGP(Method):
    """Sites fit one GP to what their scores have in common, and it guides each one.

    There are three rounds, the first after three trials. The guidance fades when the
    broadcasts look like noise, and for a site whose own trials contradict them.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> method = fb.SharedGP()
        >>> federation = fb.Federation(space, 20, 7, privacy=None, method=method)
        >>> result = fb.simulate(federation, lambda site, p: (p["x"] - 0.3) ** 2)
        >>> [best] = federation.recommend(result.broadcasts)
        >>> round(best["x"], 1)
        0.3
    """

    default_initial: ClassVar[int] = 3
    default_accountant: ClassVar[str] = "exact"

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        # In a short campaign the rounds close up, and only then are any dropped.
        latest = range(trials - len(_RELEASES), trials)
        due = map(min, (initial + past for past in _RELEASES), latest)
        return tuple(after for after in due if after >= initial)

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        return 1, len(_features(domain).variances)

    def start(self, sites: Sites) -> Tensor:
        return starting_point(sites)

    def summarise(self, sites: Sites, round_: int) -> Tensor:
        return summary(_features(sites.campaign.domain), sites.X, sites.Y)

    def suggest(self, sites: Sites, broadcasts: Sequence[Broadcast]) -> Tensor:
        return local_choice(sites, self.site_model(sites, broadcasts), "ei")

    def site_model(self, sites: Sites, broadcasts: Sequence[Broadcast]) -> GuidedGP:
        kind = partial(GuidedGP, graded=graded_columns(sites.campaign.domain))
        return informed_model(sites, broadcasts, self._decoded, kind)

    def broadcast_prior(
        self, campaign: Campaign, broadcasts: Sequence[Broadcast]
    ) -> PriorMean:
        return PriorMean(self._decoded(campaign, releases_of(broadcasts)))

    def _decoded(self, campaign: Campaign, releases: Releases) -> TrustedPrior:
        return _prior(campaign, releases)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _features(domain: EncodedSpace) -> Features:
    return Features(domain)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _prior(campaign: Campaign, releases: Releases) -> Prior:
    features = _features(campaign.domain)
    belief = _first_belief(campaign)
    for round_, released in releases:
        belief = updated(belief, campaign, features, round_, released)
    return Prior(features, belief)


@lru_cache(maxsize=2)
def _first_belief(campaign: Campaign) -> Belief:
    return before_any_round(campaign, _features(campaign.domain))
