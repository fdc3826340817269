"""The public agreement between the sites and the server."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch import _checks as check
from fedbotorch._files import naming, read_text
from fedbotorch.acquisition import FederatedThompsonSampling
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.federation import document, terms
from fedbotorch.messages import Broadcast, Update
from fedbotorch.methods import FederatedTS, Method, SharedPrior
from fedbotorch.methods.sites import Campaign, Sites
from fedbotorch.methods.steps import summaries
from fedbotorch.privacy.budget import Privacy, calibrate
from fedbotorch.privacy.mechanism import Aggregation
from fedbotorch.space import SearchSpace


@dataclass(frozen=True, init=False, eq=False)
class Federation:
    """Everything that the sites and the server agree on. All of it is public.

    Each argument is kept as a read-only attribute. Federations with the same
    `fingerprint` are equal.

    Args:
        space: What each site tunes.
        sites: The roster's names, or a count `n` for the names "0" to "n-1".
        trials: The trials for each site, the initial ones included.
        privacy: The guarantee. None shares updates with no protection.
        initial: The trials before a model is used: 5, or `trials` if that is less.
        direction: `"minimize"` or `"maximize"`.
        method: `"shared-prior"`, `"fts"`, `"fts-de"`, `"alone"`, `"alone-ts"`,
            `"random"`, or an object with settings such as `FederatedTS(regions=8)`.
        schedule: The trials finished before each round; by default the method's.
        seed: Keys the features and the sites' draws, never the server's noise.
        name: Tells campaigns apart.

    Attributes:
        noise_multiplier: The server's noise over the sensitivity; 0.0 if it adds none.
    """

    space: SearchSpace
    sites: tuple[str, ...]
    trials: int
    privacy: Privacy | None
    initial: int
    direction: str
    method: Method
    schedule: tuple[int, ...]
    seed: int
    name: str | None
    noise_multiplier: float
    _campaign: Campaign = field(repr=False)

    def __init__(
        self,
        space: SearchSpace,
        sites: int | Sequence[str],
        trials: int,
        *,
        privacy: Privacy | None,
        initial: int | None = None,
        direction: str = "minimize",
        method: str | Method = "shared-prior",
        schedule: Sequence[int] | None = None,
        seed: int = 0,
        name: str | None = None,
    ) -> None:
        checked = terms.checked(
            space,
            sites,
            trials,
            privacy,
            initial,
            direction,
            method,
            schedule,
            seed,
            name,
        )
        check.settle(self, **checked)
        if self.privacy is not None and self.schedule:
            terms.warn_of_large_delta(self.privacy, len(self.sites))
        self._settle_noise(self._calibrated_noise())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a federation file in TOML or JSON."""
        text = read_text(path)
        with naming(path):
            return cls(**document.arguments(document.parse(text, Path(path).suffix)))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. Anything else gets a `FedBoTorchError`."""
        with naming("cannot read the federation"):
            return cls(**document.arguments(document.parse_json(text)))

    def to_json(self) -> str:
        """A federation file in JSON, with every setting spelled out."""
        return document.to_json(self)

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 digest of the terms, which every message and store carries.

        The order of the roster and the spelling of a file do not change it.
        """
        return document.fingerprint(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Federation) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def update(
        self, site: str, round_: int, train_X: Tensor, train_Y: Tensor
    ) -> Update:
        """A site's update for a round, from the tensors of your own loop.

        Args:
            train_X: `n x d`, in the unit cube.
            train_Y: `n x 1`. Higher is better whatever the federation's direction,
                and NaN is a failed trial.
        """
        X, Y = terms.training_data(train_X, train_Y, self.space.dim)
        return self._update(self._site(site, X, Y, {}), self._checked_round(round_))

    def prior(self, broadcasts: Sequence[Broadcast]) -> torch.nn.Module:
        """What a shared-prior federation's broadcasts say of where scores are good.

        Returns:
            A differentiable GPyTorch mean from `... x d` to `...`, for `SharedPriorGP`
            or your own GP. Higher is better. Over the space it has mean 0, and as its
            standard deviation its `trust`, from 0 to 1.
        """
        if not isinstance(self.method, SharedPrior):
            check.refuse("the federation's method", "'shared-prior'", self.method)
        return self.method._prior(self._campaign, self._in_order(broadcasts))

    def acquisition(self, broadcasts: Sequence[Broadcast]) -> FederatedThompsonSampling:
        """The function that the latest of an FTS federation's broadcasts stands for.

        Returns:
            A BoTorch acquisition function from `batch x 1 x d` to `batch`.
        """
        if not isinstance(self.method, FederatedTS):
            check.refuse("the federation's method", "'fts' or 'fts-de'", self.method)
        if not (in_order := self._in_order(broadcasts)):
            check.refuse("broadcasts", "a list with at least one entry", broadcasts)
        return FederatedThompsonSampling(
            self.method._features(self._campaign),
            in_order[-1].vectors,
            columns=self.space._domain.numeric.nonzero()[:, 0].tolist(),
        )

    @classmethod
    def _restored(cls, stored: dict[str, Any], noise_multiplier: float) -> Self:
        """A federation from a store, without the seconds that Opacus takes to load.

        A site only weighs broadcasts by the noise. A server calibrates its own.
        """
        federation = cls.__new__(cls)
        check.settle(federation, **terms.checked(**document.arguments(stored)))
        federation._settle_noise(noise_multiplier)
        return federation

    def _settle_noise(self, noise_multiplier: float) -> None:
        campaign = Campaign(
            domain=self.space._domain,
            size=len(self.sites),
            initial=self.initial,
            seed=self.seed,
            noise_multiplier=noise_multiplier,
        )
        check.settle(self, noise_multiplier=noise_multiplier, _campaign=campaign)

    def _calibrated_noise(self) -> float:
        if self.privacy is None or not self.schedule:
            return 0.0
        return calibrate(self.privacy, self.method.sample_rate, len(self.schedule))

    def _site(
        self, site: str, X: Tensor, Y: Tensor, cache: dict[str, Any], **more: Any
    ) -> Sites:
        """A batch of one, from `n x d` points and `n` scores."""
        number = self._numbers[check.one_of("site", site, self._numbers)]
        return Sites(
            campaign=self._campaign,
            names=[site],
            numbers=torch.tensor([number]),
            X=X[None],
            Y=Y[None],
            caches=[cache],
            **more,
        )

    def _update(self, site: Sites, round_: int) -> Update:
        (vector,) = summaries(self.method, site, round_)
        return Update(
            site=site.names[0],
            round=round_,
            vector=vector,
            fingerprint=self.fingerprint,
        )

    def _broadcast(self, round_: int, vectors: Tensor) -> Broadcast:
        return Broadcast(round=round_, vectors=vectors, fingerprint=self.fingerprint)

    def _checked_round(self, round_: int) -> int:
        round_ = check.integer("round", round_, 0)
        if round_ >= len(self.schedule):
            raise FormatError(f"there is no round {round_}: {self._rounds_in_words}")
        return round_

    @property
    def _rounds_in_words(self) -> str:
        if not self.schedule:
            return "this federation shares nothing"
        return f"this federation's last is round {len(self.schedule) - 1}"

    def _check_fingerprint(self, what: str, fingerprint: str | None) -> None:
        if fingerprint is not None and fingerprint != self.fingerprint:
            raise FormatError(
                f"{what} belongs to another federation: its fingerprint starts with "
                f"{fingerprint[:12]!r}, and this one's with {self.fingerprint[:12]!r}"
            )

    def _check_broadcast(self, broadcast: Broadcast) -> None:
        check.instance("each broadcast", broadcast, Broadcast)
        self._check_fingerprint("the broadcast", broadcast.fingerprint)
        check.tensor("a broadcast's vectors", broadcast.vectors, self._broadcast_shape)
        self._checked_round(broadcast.round)

    def _in_order(self, broadcasts: Sequence[Broadcast]) -> list[Broadcast]:
        by_round = {}
        for broadcast in check.ordered("broadcasts", broadcasts):
            self._check_broadcast(broadcast)
            by_round[broadcast.round] = broadcast
        return [by_round[round_] for round_ in sorted(by_round)]

    @property
    def _broadcast_shape(self) -> tuple[int, int]:
        return terms.broadcast_shape(self.method, self.space)

    def _aggregation(self, round_: int) -> Aggregation:
        weights, clip_norm = self.method.aggregation(self._campaign, round_)
        shape = (self._broadcast_shape[0], len(self.sites))
        weights = check.tensor("the method's weights", weights, shape)
        if not weights.any():
            raise ArgumentError("the method's weights must not all be zero")
        clip_norm = check.positive("the method's clip norm", clip_norm)
        return Aggregation(weights, clip_norm, self.method.sample_rate)

    @property
    def _roster(self) -> list[str]:
        """The sites by number. The order in which they were listed changes nothing."""
        return sorted(self.sites, key=lambda site: (len(site), site))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {site: number for number, site in enumerate(self._roster)}

    @property
    def _sign(self) -> float:
        """The factor that makes higher scores better."""
        return 1.0 if self.direction == "maximize" else -1.0
