"""The shared prior: a few private releases that inform every later trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from fedbotorch.messages import Broadcast
from fedbotorch.models.base import Surface
from fedbotorch.optimizers import GPOptimizer, Optimizer, PublicContext, SiteBatch
from fedbotorch.sharing.base import Releases, Sharing, releases_of
from fedbotorch.sharing.shared_prior.basis import Basis, summary
from fedbotorch.sharing.shared_prior.decoding import Prior, weigh
from fedbotorch.space.encoded import EncodedSpace

# The trials past the initial ones after which the server releases.
_RELEASES = (0, 1, 4)
_basis = lru_cache(maxsize=8)(Basis)


@dataclass(frozen=True, kw_only=True)
class SharedPrior(Sharing):
    """Sites pool where their good scores lie, and each uses that as its GP's mean.

    There are three rounds. The prior fades when the broadcasts look like noise, and a
    site whose own trials contradict it learns to ignore it. Its constants were chosen
    on the benchmark tables `har_mlp`, `landmine`, `svm` and `unrelated`.

    Args:
        acquisition: `"ei"` for expected improvement, or `"ts"` for Thompson sampling.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> method = fb.SharedPrior(acquisition="ts")
        >>> federation = fb.Federation(space, 20, 6, privacy=None, method=method)
        >>> result = fb.simulate(federation, lambda site, p: (p["x"] - 0.3) ** 2)
        >>> prior = federation.prior(result.broadcasts)
        >>> good, bad = prior(space.encode([{"x": 0.3}, {"x": 0.9}])).tolist()
        >>> good > 0 > bad
        True
    """

    acquisition: str = "ei"

    def __post_init__(self) -> None:
        GPOptimizer(acquisition=self.acquisition)

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        return tuple(initial + past for past in _RELEASES if initial + past < trials)

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        return 1, len(_basis(domain).variances)

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        return summary(_basis(sites.campaign.domain), sites.X, sites.Y)

    def prior(
        self, campaign: PublicContext, broadcasts: Sequence[Broadcast]
    ) -> Surface:
        return _prior(campaign, releases_of(broadcasts))

    @property
    def optimizer(self) -> Optimizer:
        return GPOptimizer(acquisition=self.acquisition)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _prior(campaign: PublicContext, released: Releases) -> Prior:
    basis = _basis(campaign.domain)
    # Later rounds rest on more trials, so they weigh a little more.
    weights = basis.variances.new_tensor([round_ + 1 for round_, _ in released]).sqrt()
    weights /= weights.sum()
    vectors = weights.new_tensor([vector for _, vector in released])
    average = weights @ vectors.reshape(-1, len(basis.variances))
    noise = (weights * campaign.noise_multiplier / campaign.size).square().sum()
    return Prior(basis, *weigh(basis, average, noise.item(), campaign.size))
