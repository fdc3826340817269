"""The interface of a way of sharing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.messages import Broadcast
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.optimizers import GPOptimizer, Optimizer, PublicContext, SiteBatch
from fedbotorch.optimizers.design import initial_point
from fedbotorch.space.encoded import EncodedSpace

Releases = tuple[tuple[int, tuple[float, ...]], ...]
"""Broadcasts as the key of a cache: each one's round and its numbers."""


class Sharing(ABC):
    """Says what a site sends, and how the broadcasts become a prior for its optimizer.

    All sites agree on it, as a federation's `method`, and its settings are in the
    fingerprint. The library clips, noises and accounts for whatever it sends. It holds
    no state, and a site's update must not depend on the other sites in its batch.

    Attributes:
        sample_rate: The chance that a private server uses an update.
        default_initial: The initial trials of a federation that names no number.
        default_accountant: The accountant of a `Privacy` that names none.

    Examples:
        >>> class BestPoint(fb.Sharing):
        ...     def broadcast_shape(self, domain):
        ...         return 1, domain.dim
        ...     def summarise(self, sites, round_):
        ...         return sites.X[range(len(sites)), sites.Y.argmax(-1)]
        ...     def prior(self, campaign, broadcasts):
        ...         return lambda X: -(X - broadcasts[-1].vectors[0]).norm(dim=-1)
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 20, 6, privacy=None, method=BestPoint())
        >>> result = fb.simulate(federation, lambda site, p: abs(p["x"] - 0.3))
        >>> round(federation.recommend(result.broadcasts)[0]["x"], 1)
        0.3
    """

    sample_rate: float = 1.0
    default_initial: ClassVar[int] = 5
    default_accountant: ClassVar[str] = "rdp"

    @abstractmethod
    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        """Return the number of vectors in a broadcast, P, and the length of each, M."""

    @abstractmethod
    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        """Return each site's update, `b x M`. Nothing else leaves a site."""

    @abstractmethod
    def prior(
        self, campaign: PublicContext, broadcasts: Sequence[Broadcast]
    ) -> Surface:
        """Turn the broadcasts so far, by round, into a map from `... x d` to `...`.

        It should be higher where scores are better, in standard deviations of a site's
        scores. It may have a `trust` from 0 to 1, for `Tuner.diagnostics`. A site calls
        this only once it has a broadcast.
        """

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        """Return the trials that a site should have finished before each round.

        By default there is one round, after the initial trials.
        """
        return (initial,) if initial < trials else ()

    def aggregation(self, campaign: PublicContext, round_: int) -> tuple[Tensor, float]:
        """Return the weights, `P x N`, and the clip norm. Neither may depend on data.

        By default, a broadcast is the mean of updates that are clipped to norm 1.
        """
        return torch.ones(1, campaign.size, dtype=torch.float64) / campaign.size, 1.0

    def initial_trials(self, starts: int) -> int:
        """Return the initial trials of a federation that names only so many starts."""
        # All sites have the same starts, so at least two trials of their own follow.
        return max(self.default_initial, starts + 2 if starts else 0)

    def is_starting(self, sites: SiteBatch) -> bool:
        """Tell whether the sites' next points come from `start`."""
        return sites.step < sites.campaign.initial

    def start(self, sites: SiteBatch) -> Tensor:
        """Return each site's next initial point, `b x d`, from a Latin hypercube."""
        corner = sites.X.new_zeros(len(sites), sites.campaign.domain.dim)
        return initial_point(sites, corner, corner + 1)

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer of a site that chooses none."""
        return GPOptimizer()

    def defines(self, hook: str) -> bool:
        """Tell whether it has a `"summarise"` or a `"prior"`. A `Method` need not."""
        return getattr(type(self), hook) is not getattr(Method, hook)


class Method(Sharing):
    """A `Sharing` that may choose trials itself, straight from the broadcasts.

    It is for broadcasts that are not a prior, as in federated Thompson sampling. Every
    hook is optional: it shares nothing unless you define `schedule`, `broadcast_shape`
    and `summarise`.

    Examples:
        >>> class Centre(fb.Method):
        ...     def suggest(self, sites, broadcasts):
        ...         return torch.full((len(sites), sites.campaign.domain.dim), 0.5)
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 2, 6, privacy=None, method=Centre())
        >>> fb.simulate(federation, lambda site, params: 0.0).trials["0"][-1].params
        {'x': 0.5}
    """

    def suggest(self, sites: SiteBatch, broadcasts: Sequence[Broadcast]) -> Tensor:
        """Return each site's next point, `b x d`: by default its optimizer's choice."""
        return (sites.optimizer or self.optimizer).suggest(sites)

    def sources(self, sites: SiteBatch, broadcasts: Sequence[Broadcast]) -> list[str]:
        """Name what chose each site's suggestion, for `Trial.metadata`."""
        return [(sites.optimizer or self.optimizer).source] * len(sites)

    def model(self, sites: SiteBatch) -> SharedPriorGP:
        """Return the built-in GP of each site, as `Optimizer.surrogate` does."""
        return self.optimizer.surrogate(sites)

    def maximize(self, sites: SiteBatch, surface: Surface) -> Tensor:
        """Return each site's best untried point, as `Optimizer.maximize` does."""
        return self.optimizer.maximize(sites, surface)

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        return ()

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        raise ArgumentError(f"{type(self).__name__} must define broadcast_shape")

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        raise ArgumentError(f"{type(self).__name__} sends no updates")

    def prior(
        self, campaign: PublicContext, broadcasts: Sequence[Broadcast]
    ) -> Surface:
        wanted = "one with a prior, such as 'shared-gp' or 'shared-prior'"
        check.refuse("the federation's method", wanted, self)


def releases_of(broadcasts: Sequence[Broadcast]) -> Releases:
    return tuple((each.round, tuple(each.vectors[0].tolist())) for each in broadcasts)
