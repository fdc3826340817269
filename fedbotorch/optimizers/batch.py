"""What an optimizer or a way of sharing is given: public facts, and sites' trials."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from fedbotorch.keyed import Draws
from fedbotorch.models.base import Surface
from fedbotorch.space.encoded import EncodedSpace

if TYPE_CHECKING:
    from fedbotorch.optimizers.base import Optimizer


@dataclass(frozen=True, kw_only=True)
class PublicContext:
    """The facts of a federation that every party knows.

    Attributes:
        domain: The valid points of the unit cube.
        size: The number of sites on the roster, N.
        initial: The number of trials before an optimizer is used.
        schedule: The trials that a site should have finished before each round. With
            early stopping the true counts are private, so these are assumed.
        noise_multiplier: The multiplier of a broadcast's noise, or 0 without privacy.
        epsilon: The campaign's guarantee, or infinity if it states none.
        starts: The parts of the domain in which every site's first trials lie.
    """

    domain: EncodedSpace
    size: int
    initial: int
    schedule: tuple[int, ...]
    seed: int
    noise_multiplier: float
    epsilon: float = math.inf
    starts: tuple[EncodedSpace, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SiteBatch:
    """A batch of `b` sites with `n` finished trials each. A real site is a batch of 1.

    An optimizer gets its tensors on the tuner's `device`. The domain and the random
    draws are always on the CPU.

    Attributes:
        numbers: Each site's place on the roster, `b`.
        X: The trials in the unit cube, `b x n x d`.
        Y: Their scores, `b x n`. Higher is better, and NaN is a failure. A stopped
            trial has an estimate. Limits and several objectives are folded into one.
        pending: Points that are being tried now, `b x p x d`, or None.
        noise_var: The variance of each estimate's error, relative to the variance of
            the scores, `b x n`. It is None if no trial was stopped.
        sem: The standard error that each score came with, or 0, `b x n`. It is None if
            no score has one.
        objectives: With limits or several objectives, the scores in each, `b x n x m`.
        margins: With those, the distance inside each limit, `b x n x k`, or NaN.
        caches: One dict for each site, for values that can be recomputed from its
            trials. They stay valid as long as trials are only appended.
        prior: Where scores are good, by the broadcasts and any earlier campaign, as a
            map from `... x d` to `...`. It is None if the site has neither.
        prior_version: Changes whenever `prior` does, for the keys of caches.
        region: The part of the domain to which the next trial is confined, or None.
        optimizer: The optimizer that the sites run.
    """

    campaign: PublicContext
    names: Sequence[str]
    numbers: Tensor
    X: Tensor
    Y: Tensor
    pending: Tensor | None = None
    noise_var: Tensor | None = None
    sem: Tensor | None = None
    objectives: Tensor | None = None
    margins: Tensor | None = None
    caches: Sequence[dict[str, Any]] = ()
    prior: Surface | None = None
    prior_version: Hashable = None
    region: EncodedSpace | None = None
    optimizer: "Optimizer | None" = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def finished(self) -> int:
        return self.X.shape[-2]

    @property
    def step(self) -> int:
        """The number of the next trial: the count of finished and pending ones."""
        return self.finished + (0 if self.pending is None else self.pending.shape[-2])

    @property
    def taken(self) -> Tensor:
        """The finished and then the pending points, `b x step x d`."""
        return self.X if self.pending is None else torch.cat([self.X, self.pending], -2)

    @property
    def domain(self) -> EncodedSpace:
        """The points at which the next trial may lie."""
        return self.region or self.campaign.domain

    @property
    def incumbent_mask(self) -> Tensor | None:
        """Which of `taken` may be the incumbent: those in the region, if there is one.

        A search would only explore if its incumbent were a point that it cannot reach.
        """
        if self.region is None:
            return None
        return self.region.holds(self.taken.cpu()).to(self.X.device)

    def draws(self, *purpose: int | str) -> Draws:
        """Return random numbers that depend on the seed, the purpose and the site."""
        return Draws((self.campaign.seed, *purpose), self.names)

    def select(self, mask: Tensor) -> Self:
        """Return the sites for which `mask`, `b`, is True."""
        rows = mask.nonzero()[:, 0].tolist()
        names, caches = [self.names[r] for r in rows], [self.caches[r] for r in rows]
        return replace(
            self, names=names, caches=caches, **self._mapped(lambda each: each[mask])
        )

    def to(self, device: torch.device | str) -> Self:
        """Return the sites with their tensors on a device."""
        if self.X.device == torch.device(device):
            return self
        return replace(self, **self._mapped(lambda each: each.to(device)))

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> dict[str, Any]:
        fields = vars(self).items()
        return {name: change(each) for name, each in fields if isinstance(each, Tensor)}
