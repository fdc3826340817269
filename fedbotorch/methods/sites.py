"""What a method is given: the public facts, and a batch of sites' own trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch._random import Draws
from fedbotorch.models.base import Surface
from fedbotorch.space.domain import Domain


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """The public facts of a federation.

    Attributes:
        size: The number of sites on the roster, N.
        noise_multiplier: 0 without privacy.
    """

    domain: Domain
    size: int
    initial: int
    seed: int
    noise_multiplier: float


@dataclass(frozen=True, kw_only=True)
class Sites:
    """A batch of `b` sites that have each finished `n` trials.

    Attributes:
        numbers: Each site's place on the roster, `b`.
        X: The trials in the unit cube, `b x n x d`.
        Y: Their scores, `b x n`. Higher is better, and NaN is a failure.
        caches: One dict a site, for values that can be recomputed from its trials.
            They stay valid as long as trials are only appended.
        pending: Points that are being tried now, `b x p x d`.
        prior: An earlier campaign's prior.
    """

    campaign: Campaign
    names: Sequence[str]
    numbers: Tensor
    X: Tensor
    Y: Tensor
    caches: Sequence[dict[str, Any]]
    pending: Tensor | None = None
    prior: Surface | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def finished(self) -> int:
        return self.X.shape[-2]

    @property
    def taken(self) -> Tensor:
        """The finished and then the pending points, `b x step x d`."""
        return self.X if self.pending is None else torch.cat([self.X, self.pending], -2)

    @property
    def step(self) -> int:
        """The number of the next trial: the finished and pending ones so far."""
        return self.finished + (0 if self.pending is None else self.pending.shape[-2])

    def without_pending(self) -> Self:
        return replace(self, pending=None)

    def draws(self, *purpose: int | str) -> Draws:
        return Draws((self.campaign.seed, *purpose), self.names)

    def select(self, mask: Tensor) -> Self:
        rows = mask.nonzero()[:, 0].tolist()
        return replace(
            self,
            names=[self.names[row] for row in rows],
            numbers=self.numbers[mask],
            X=self.X[mask],
            Y=self.Y[mask],
            caches=[self.caches[row] for row in rows],
            pending=None if self.pending is None else self.pending[mask],
        )
