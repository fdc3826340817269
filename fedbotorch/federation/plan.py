"""What follows from a federation's terms: its rounds, and who is on its roster."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.federation import document
from fedbotorch.federation.pace import Pace
from fedbotorch.federation.terms import (
    Terms,
    broadcast_shape,
    calibrated_noise,
    default_initial,
    noise_factor,
    roster_of,
)
from fedbotorch.formats.store import now
from fedbotorch.messages import Answer, Broadcast, Update
from fedbotorch.methods.sites import Campaign, Sites
from fedbotorch.methods.steps import summaries
from fedbotorch.models.base import Surface
from fedbotorch.observations import Observations
from fedbotorch.privacy import mechanism
from fedbotorch.privacy.budget import Charge, reach, replacement, spent
from fedbotorch.privacy.entries import Entry
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure.keys import logger
from fedbotorch.secure.protocol import SecureRound
from fedbotorch.space.subspace import Subspace
from fedbotorch.trial import Goal
from fedbotorch.trial.goal import signs_of

# With fewer trials than this, one of many sites would seem broken by bad luck.
_PROBATION = 5


class Plan:
    """All of it is public, and the same for every party.

    Attributes:
        rounds: One for each entry of the schedule.
        roster: The sites by number, which `numbers` gives for each name.
        campaign: What a method is told of the terms.
        goal: What makes one trial better than another.
        starts: Where every site's first trials lie.
        probation: If a site's objective raises in this many first trials, it is broken.
    """

    def __init__(self, terms: Terms) -> None:
        self.terms, self.roster = terms, roster_of(terms)
        self.numbers = {site: number for number, site in enumerate(self.roster)}
        self.goal = Goal(signs_of(terms.direction), terms.limits or {}, terms.steps)
        self.starts = [
            Subspace.fixing(terms.space, "start", s) for s in terms.start or ()
        ]
        is_default = terms.initial == default_initial(terms.method, terms)
        self.probation = max(terms.initial, _PROBATION * is_default)
        self.campaign = Campaign(
            domain=terms.space.domain,
            size=len(terms.sites),
            initial=terms.initial,
            schedule=_trials_before_rounds(terms),
            seed=terms.seed,
            noise_multiplier=terms.noise_multiplier * noise_factor(terms),
            starts=tuple(each.domain for each in self.starts),
        )
        shape = broadcast_shape(terms.method, terms.space)
        rate = terms.method.sample_rate if terms.noise_multiplier else 1.0
        charge = Charge(terms.noise_multiplier / reach(terms.privacy), rate)
        self.rounds = [
            Round(self, number, after, shape, charge)
            for number, after in enumerate(terms.schedule)
        ]

    @cached_property
    def fingerprint(self) -> str:
        return document.fingerprint(self.terms)

    @property
    def ending(self) -> str:
        """For a message about a round past the last."""
        if not self.rounds:
            return "this federation shares nothing"
        return f"this federation's last is round {len(self.rounds) - 1}"

    def round(self, number: int) -> "Round":
        """The round with this number, or a refusal."""
        number = check.integer("round", number, 0)
        if number >= len(self.rounds):
            raise FormatError(f"there is no round {number}: {self.ending}")
        return self.rounds[number]

    def site(self, name: str) -> str:
        """A name on the roster, or a refusal."""
        return check.one_of("site", name, self.numbers)

    def cost(self, releases: int | None = None, *, sensitivity: float = 1.0) -> float:
        """The ε of so many releases, by default all, as `spent` gives it."""
        charges = [each.charge for each in self.rounds[:releases]]
        return spent(self.terms.privacy, charges, sensitivity=sensitivity)

    def replacement_cost(self, releases: int | None = None) -> float:
        return self.cost(releases, sensitivity=replacement(self.terms.privacy))

    def warn_if_unpaid(self, ledger: Ledger, campaign: str) -> None:
        if shortfall := ledger.shortfall(
            [each.entry(campaign) for each in self.rounds]
        ):
            logging.getLogger("fedbotorch.ledger").warning("%s.", shortfall)

    def batch(
        self,
        names: Sequence[str],
        observations: Observations,
        caches: Sequence[dict[str, Any]],
        prior: Surface | None = None,
    ) -> Sites:
        """Some sites as the method takes them."""
        return Sites(
            campaign=self.campaign,
            names=names,
            numbers=torch.tensor([self.numbers[name] for name in names]),
            caches=caches,
            prior=prior,
            **vars(observations),
        )

    def check_fingerprint(self, what: str, fingerprint: str | None) -> None:
        if fingerprint is not None and fingerprint != self.fingerprint:
            raise FormatError(
                f"{what} belongs to another federation: its fingerprint starts with "
                f"{fingerprint[:12]!r}, and this one's with {self.fingerprint[:12]!r}"
            )


def _trials_before_rounds(terms: Terms) -> tuple[int, ...]:
    if not terms.steps:
        return tuple(map(int, terms.schedule))
    pace = Pace(terms.steps, terms.initial, len(terms.start or ()))
    return pace.counts(terms.schedule)


@dataclass(frozen=True, eq=False)
class Round:
    """One release.

    Attributes:
        after: The trials that a site should have finished before it, or their cost.
        shape: That of its broadcast, `P x M`. An update has M numbers.
        charge: Its noise and its sample rate, from which its ε follows.
    """

    plan: Plan = field(repr=False)
    number: int
    after: float
    shape: tuple[int, int]
    charge: Charge

    def aggregation(self) -> mechanism.Aggregation:
        """Its weights and clip norm. They are not kept, as a roster can be long."""
        method, campaign = self.plan.terms.method, self.plan.campaign
        weights, clip_norm = method.aggregation(campaign, self.number)
        shape = (self.shape[0], campaign.size)
        weights = check.tensor("the method's weights", weights, shape)
        if not weights.any():
            raise ArgumentError("the method's weights must not all be zero")
        clip_norm = check.positive("the method's clip norm", clip_norm)
        return mechanism.Aggregation(weights, clip_norm, method.sample_rate)

    def updates(self, sites: Sites) -> list[Update]:
        """What each of `sites` sends."""
        vectors = summaries(self.plan.terms.method, sites, self.number)
        return list(map(self.update, sites.names, vectors))

    def release(self, updates: mechanism.Rows, seed: int | None) -> mechanism.Release:
        """The roster's `N x M` updates through the mechanism. A seed is insecure."""
        noise = self.noise_multiplier() * noise_factor(self.plan.terms)
        key = None if seed is None else (seed, "server", self.number)
        return mechanism.release(updates, self.aggregation(), noise, key)

    def noise_multiplier(self) -> float:
        """From the terms, and not from `charge`, which a store may have supplied."""
        return calibrated_noise(self.plan.terms)

    def entry(self, campaign: str, *, insecure: bool = False) -> Entry:
        """The record of its release, or of a site's envelope for it."""
        terms, noise = self.plan.terms, self.noise_multiplier()
        return Entry(
            campaign=campaign,
            round=self.number,
            name=terms.name,
            fingerprint=self.plan.fingerprint,
            noise_multiplier=noise / reach(terms.privacy),
            sample_rate=terms.method.sample_rate if noise else 1.0,
            accountant=None if terms.privacy is None else terms.privacy.accountant,
            insecure=insecure,
            time=now(),
        )

    @property
    def secure(self) -> SecureRound:
        if (terms := self.plan.terms.secure) is None:
            raise ArgumentError(
                "this federation has a trusted server, and no secure sum"
            )
        return SecureRound(terms, self.plan.fingerprint, self.number, self.shape[1])

    def summed(self, answers: Iterable[Answer]) -> Broadcast:
        """The broadcast of the holders' answers, or a refusal."""
        answers = tuple(self.secure.complete(answers))
        return replace(self.broadcast(self.secure.mean(answers)), answers=answers)

    def can_be_honest(self, broadcast: Broadcast) -> bool:
        """Nobody can clip a sealed update, so a sum may be too long. That is logged."""
        terms = self.plan.terms
        if terms.secure is None:
            return True
        if broadcast.vectors.norm() <= self.secure.longest_mean(terms.noise_multiplier):
            return True
        logger.warning(
            "The sum of round %d is too long to be honest, and is set aside. A site or "
            "a holder has not kept to the protocol.",
            self.number,
        )
        return False

    def update(self, site: str, vector: Tensor) -> Update:
        fingerprint = self.plan.fingerprint
        return Update(
            site=site, round=self.number, vector=vector, fingerprint=fingerprint
        )

    def broadcast(self, vectors: Tensor) -> Broadcast:
        fingerprint = self.plan.fingerprint
        return Broadcast(round=self.number, vectors=vectors, fingerprint=fingerprint)
