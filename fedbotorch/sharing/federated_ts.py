"""FTS, FTS-DE, DP-FTS and DP-FTS-DE (Dai, Low and Jaillet, 2020 and 2021)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from botorch.settings import validate_input_scaling
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.acquisition.regions import Regions
from fedbotorch.acquisition.thompson import FederatedThompsonSampling
from fedbotorch.messages import Broadcast
from fedbotorch.models.features import RandomFeatures
from fedbotorch.models.linear import BayesianLinearModel, checked_noise
from fedbotorch.models.scores import normal_ranks
from fedbotorch.optimizers import GPOptimizer, Optimizer
from fedbotorch.optimizers.batch import PublicContext, SiteBatch
from fedbotorch.optimizers.design import initial_point
from fedbotorch.sharing.base import Method
from fedbotorch.space.encoded import EncodedSpace

_DECAYS: dict[str, Callable[[int], float]] = {
    "linear": lambda t: 1 / (t + 1),
    "quadratic": lambda t: 1 / t**2,
    "sqrt": lambda t: 1 / math.sqrt(t),
}
_MAX_REGIONS = 1_000
_MAX_FEATURES = 4_096
# In the paper, a box's own sites weigh e^15 times the others for 10 rounds, and the
# exponent then falls to 0 over 30 rounds.
_LOG_LEAD, _LEADING_ROUNDS, _FADING_ROUNDS = 15, 10, 30
# An update's norm is near √M, and the default clip norm leaves this much room.
_CLIP_ROOM = 1.1


@dataclass(frozen=True, kw_only=True)
class FederatedTS(Method):
    """Federated Thompson sampling with distributed exploration.

    Each round, every site sends a posterior sample of the weights of shared random
    features. For its next trial it maximises the broadcast, or else asks its optimizer,
    which by default maximises a sample of its own GP. With a `Privacy` this is
    DP-FTS-DE; `regions=1` drops the "-DE".

    Site n starts in box n mod P, where sites are numbered by the length of their names
    and then alphabetically. Boxes cut the columns of numbers, if there are any.

    Args:
        regions: P, the number of boxes over which the sites' first trials are spread.
        features: M, the number of random features.
        lengthscale: The features' lengthscale in the unit cube; by default 0.15·√d.
        noise: The noise variance in the feature model, whose targets have variance 1.
        sample_rate: q, the chance that a private server uses an update.
        clip_norm: S. A private server clips each update to S/√P. The default,
            1.1·√(M·P), clips few updates whatever the objective's scale.
        decay: The chance of following the broadcast in round t = 1, 2, ...:
            `"linear"` is 1/(t+1), `"quadratic"` 1/t² and `"sqrt"` 1/√t.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> method = fb.FederatedTS(regions=2, features=50)
        >>> federation = fb.Federation(space, 10, 8, privacy=None, method=method)
        >>> result = fb.simulate(federation, lambda site, params: params["x"])
        >>> federation.schedule, result.broadcasts[0].vectors.shape
        ((5, 6, 7), torch.Size([2, 50]))
    """

    regions: int = 4
    features: int = 100
    lengthscale: float | None = None
    noise: float = 0.1
    sample_rate: float = 0.35
    clip_norm: float | None = None
    decay: str = "linear"

    def __post_init__(self) -> None:
        check.assign(
            self,
            regions=check.integer("regions", self.regions, 1, _MAX_REGIONS),
            features=check.integer("features", self.features, 1, _MAX_FEATURES),
            noise=checked_noise(self.noise),
            sample_rate=check.fraction("sample_rate", self.sample_rate, allow_one=True),
        )
        for name in ("lengthscale", "clip_norm"):
            if (value := getattr(self, name)) is not None:
                check.assign(self, **{name: check.positive(name, value)})
        check.one_of("decay", self.decay, _DECAYS)

    @property
    def optimizer(self) -> Optimizer:
        return GPOptimizer(acquisition="ts")

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        return tuple(range(initial, trials))

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        return self.regions, self.features

    def start(self, sites: SiteBatch) -> Tensor:
        regions = Regions(self.regions, sites.campaign.domain.numeric)
        return initial_point(sites, *regions.bounds(sites.numbers % self.regions))

    def suggest(self, sites: SiteBatch, broadcasts: Sequence[Broadcast]) -> Tensor:
        campaign = sites.campaign
        follows = self._follows(sites, broadcasts)
        X = sites.X.new_empty(len(sites), campaign.domain.dim)
        if follows.any():
            acquisition = self.acquisition(campaign, broadcasts)
            X[follows] = self.maximize(sites.select(follows), acquisition.surface)
        if not follows.all():
            X[~follows] = super().suggest(sites.select(~follows), broadcasts).to(X)
        return X

    def acquisition(
        self, campaign: PublicContext, broadcasts: Sequence[Broadcast]
    ) -> FederatedThompsonSampling:
        """Return the function that the latest broadcast stands for."""
        if not broadcasts:
            check.refuse("broadcasts", "a list with at least one entry", broadcasts)
        return FederatedThompsonSampling(
            self._features(campaign),
            broadcasts[-1].vectors,
            columns=campaign.domain.numeric.nonzero()[:, 0].tolist(),
        )

    def _follows(self, sites: SiteBatch, broadcasts: Sequence[Broadcast]) -> Tensor:
        """Tell which sites take their next trial from the broadcast, `b`."""
        chance = _DECAYS[self.decay](sites.step - sites.campaign.initial + 1)
        coin = sites.draws("follow", sites.step).uniform("coin")
        return coin < (chance if broadcasts else 0)

    def sources(self, sites: SiteBatch, broadcasts: Sequence[Broadcast]) -> list[str]:
        follows = self._follows(sites, broadcasts).tolist()
        return ["federated" if each else "local" for each in follows]

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        # Ranks that are mostly ties have little spread, which deserves no warning.
        with validate_input_scaling(False):
            model = BayesianLinearModel(
                sites.X,
                normal_ranks(sites.Y)[..., None],
                self._features(sites.campaign),
                noise=self.noise,
            )
        return model.draw_weights(sites.draws("update", round_))[..., 0]

    def aggregation(self, campaign: PublicContext, round_: int) -> tuple[Tensor, float]:
        left = _LEADING_ROUNDS + _FADING_ROUNDS - (round_ + 1)
        lead = _LOG_LEAD * min(1, max(0, left / _FADING_ROUNDS))
        weights = torch.ones(self.regions, campaign.size, dtype=torch.float64)
        sites = torch.arange(campaign.size)
        weights[sites % self.regions, sites] = math.exp(lead)
        clip_norm = self.clip_norm or _CLIP_ROOM * math.sqrt(
            self.features * self.regions
        )
        return weights.div_(weights.sum(-1, keepdim=True)), clip_norm

    def _features(self, campaign: PublicContext) -> RandomFeatures:
        return RandomFeatures(
            campaign.domain.dim,
            count=self.features,
            lengthscale=self.lengthscale,
            seed=campaign.seed,
        )
