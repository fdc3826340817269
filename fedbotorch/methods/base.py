"""What a tuning method is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.acquisition import FederatedThompsonSampling
from fedbotorch.errors import ArgumentError
from fedbotorch.messages import Broadcast
from fedbotorch.methods.design import initial_point
from fedbotorch.methods.local import choose, local_model
from fedbotorch.methods.sites import Campaign, Sites
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.space.encoded import EncodedSpace


class Method(ABC):
    """A tuning algorithm, batched over sites. Provisional: it may still change.

    Define `suggest`. To share, define `schedule`, `broadcast_shape` and `summarise`
    too; the library then clips, noises and accounts for the updates.

    A method holds settings and no state, and a site's result must not depend on the
    other sites in its batch. Points are in the unit cube, and higher scores are better.

    Attributes:
        sample_rate: The chance that a private server uses an update.
        default_initial: The initial trials of a federation that names no number.
        default_accountant: The accountant of a `Privacy` that names none.

    Examples:
        >>> class Centre(fb.Method):
        ...     def suggest(self, sites, broadcasts):
        ...         return torch.full((len(sites), sites.campaign.domain.dim), 0.5)
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 2, 6, privacy=None, method=Centre())
        >>> fb.simulate(federation, lambda site, params: 0.0).trials["0"][-1].params
        {'x': 0.5}
    """

    sample_rate: float = 1.0
    default_initial: ClassVar[int] = 5
    default_accountant: ClassVar[str] = "rdp"

    @abstractmethod
    def suggest(self, sites: Sites, broadcasts: Sequence[Broadcast]) -> Tensor:
        """Each site's next point, `b x d`. The nearest valid one is tried."""

    def start(self, sites: Sites) -> Tensor:
        """Each site's next initial point, `b x d`; by default of a Latin hypercube."""
        corner = sites.X.new_zeros(len(sites), sites.campaign.domain.dim)
        return initial_point(sites, corner, corner + 1)

    def schedule(self, initial: int, trials: int) -> tuple[int, ...]:
        """The trials that a site should have finished before each round."""
        return ()

    def broadcast_shape(self, domain: EncodedSpace) -> tuple[int, int]:
        """The number of vectors in a broadcast, P, and the length of each, M."""
        raise ArgumentError(f"{type(self).__name__} must define broadcast_shape")

    def summarise(self, sites: Sites, round_: int) -> Tensor:
        """Each site's update, `b x M`."""
        raise NotImplementedError

    def aggregation(self, campaign: Campaign, round_: int) -> tuple[Tensor, float]:
        """The weights, `P x N`, and the clip norm S, which must not depend on data.

        By default, the mean of updates clipped to norm 1.
        """
        return torch.ones(1, campaign.size, dtype=torch.float64) / campaign.size, 1.0

    @staticmethod
    def model(sites: Sites) -> SharedPriorGP:
        """For subclasses: each site's own GP of its warped scores, as one batch."""
        return local_model(sites)

    @staticmethod
    def maximize(sites: Sites, surface: Surface) -> Tensor:
        """For subclasses: each site's best untried point within the limits, `b x d`.

        Args:
            surface: A map from `b x c x d`, or `c x d`, to `b x c`.
        """
        return choose(sites, surface)

    @property
    def sends_updates(self) -> bool:
        """Whether it defines `summarise`."""
        return type(self).summarise is not Method.summarise

    @property
    def has_prior(self) -> bool:
        """Whether it defines `broadcast_prior`."""
        return type(self).broadcast_prior is not Method.broadcast_prior

    def site_model(
        self, sites: Sites, broadcasts: Sequence[Broadcast]
    ) -> SharedPriorGP:
        """The model behind the sites' own suggestions."""
        return local_model(sites)

    def trial_sources(self, sites: Sites, broadcasts: Sequence[Broadcast]) -> list[str]:
        """What chose each site's suggestion, for `Trial.metadata`."""
        return ["local"] * len(sites)

    def broadcast_prior(
        self, campaign: Campaign, broadcasts: Sequence[Broadcast]
    ) -> torch.nn.Module:
        """What `Federation.prior` returns."""
        check.refuse("the federation's method", "'shared-gp' or 'shared-prior'", self)

    def broadcast_acquisition(
        self, campaign: Campaign, broadcasts: Sequence[Broadcast]
    ) -> FederatedThompsonSampling:
        """What `Federation.acquisition` returns."""
        check.refuse("the federation's method", "'fts' or 'fts-de'", self)
