"""What a method is given: the public facts, and a batch of sites' own trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor

from fedbotorch.keyed import Draws
from fedbotorch.models.base import Surface
from fedbotorch.observations import Observations
from fedbotorch.space.encoded import EncodedSpace


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """The public facts of a federation.

    Attributes:
        size: The number of sites on the roster, N.
        schedule: The trials that a site should have finished before each round. With
            early stopping the true counts are private, and these are assumed.
        noise_multiplier: That of the noise in a broadcast; 0 without privacy.
        starts: The parts of the domain in which every site's first trials lie.
    """

    domain: EncodedSpace
    size: int
    initial: int
    schedule: tuple[int, ...]
    seed: int
    noise_multiplier: float
    starts: tuple[EncodedSpace, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Sites(Observations):
    """A batch of `b` sites, with their observations.

    Attributes:
        numbers: Each site's place on the roster, `b`.
        caches: One dict a site, for values that can be recomputed from its trials.
            They stay valid as long as trials are only appended.
        prior: An earlier campaign's prior.
        region: The part of the campaign's domain to which the next trial is confined.
    """

    campaign: Campaign
    names: Sequence[str]
    numbers: Tensor
    caches: Sequence[dict[str, Any]]
    prior: Surface | None = None
    region: EncodedSpace | None = None

    @property
    def domain(self) -> EncodedSpace:
        """Where the next trial may lie."""
        return self.region or self.campaign.domain

    @property
    def rivals(self) -> Tensor | None:
        """Which of `taken` lie in the region, if there is one.

        Against a best that it cannot reach, a search would only explore.
        """
        return None if self.region is None else self.region.holds(self.taken)

    def __len__(self) -> int:
        return len(self.names)

    def draws(self, *purpose: int | str) -> Draws:
        return Draws((self.campaign.seed, *purpose), self.names)

    def select(self, mask: Tensor) -> Self:
        rows = mask.nonzero()[:, 0].tolist()
        return replace(
            super().select(mask),
            names=[self.names[row] for row in rows],
            numbers=self.numbers[mask],
            caches=[self.caches[row] for row in rows],
        )
