"""The shared GP: sites learn one function together, and each is guided by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import torch
from torch import Tensor

from fedbotorch.messages import Broadcast
from fedbotorch.models.base import Surface
from fedbotorch.optimizers import GPOptimizer, Optimizer, PublicContext, SiteBatch
from fedbotorch.sharing.base import Releases, Sharing, releases_of
from fedbotorch.sharing.features import features_of
from fedbotorch.sharing.shared_gp import decoding
from fedbotorch.sharing.shared_gp.summary import starting_point, summary
from fedbotorch.space.encoded import EncodedSpace

# The trials past the initial ones after which the server releases.
_RELEASES = (0, 2, 5)


@dataclass(frozen=True, kw_only=True)
class SharedGP(Sharing):
    """Sites fit one GP to what their scores have in common, and it guides each one.

    There are three rounds, the first after three trials. The guidance fades when the
    broadcasts look like noise, and for a site whose own trials contradict them.
    Doubting it early protects an unusual site, at a small cost to the others.

    Its constants were chosen on all the benchmark tables but `uci_mlp_layout`,
    `xgboost_mnist_sizes` and `arlbench_dqn`.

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
        # In a short campaign the rounds move closer together before any is dropped.
        latest = range(trials - len(_RELEASES), trials)
        due = map(min, (initial + past for past in _RELEASES), latest)
        return tuple(after for after in due if after >= initial)

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        return 1, len(features_of(domain).variances)

    def start(self, sites: SiteBatch) -> Tensor:
        return starting_point(sites)

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        return summary(features_of(sites.campaign.domain), sites.X, sites.Y)

    def prior(
        self, campaign: PublicContext, broadcasts: Sequence[Broadcast]
    ) -> Surface:
        return _prior(campaign, releases_of(broadcasts))

    @property
    def optimizer(self) -> Optimizer:
        return GPOptimizer(guided=True)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _prior(campaign: PublicContext, releases: Releases) -> decoding.Prior:
    features = features_of(campaign.domain)
    belief = _first_belief(campaign)
    for round_, released in releases:
        belief = decoding.updated(belief, campaign, features, round_, released)
    return decoding.Prior(features, belief)


@lru_cache(maxsize=2)
def _first_belief(campaign: PublicContext) -> decoding.Belief:
    return decoding.before_any_round(campaign, features_of(campaign.domain))
