"""One round of a federation: its updates, its release and its cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.formats.store import now
from fedbotorch.messages import Broadcast, SimulatedBroadcast, Update
from fedbotorch.optimizers import SiteBatch
from fedbotorch.privacy import mechanism
from fedbotorch.privacy.entries import Entry
from fedbotorch.privacy.guarantee import Charge, sensitivity_factor
from fedbotorch.secure.protocol import SecureRound

if TYPE_CHECKING:
    from fedbotorch.federation.federation import Federation


@dataclass(frozen=True, eq=False)
class Round:
    """One release. All of it is public, and the same for every party.

    Attributes:
        after: What a site should have spent before it, in full trainings.
        shape: The shape of its broadcast, `P x M`. An update has M numbers.
    """

    federation: "Federation" = field(repr=False)
    number: int
    after: float
    shape: tuple[int, int]

    @property
    def charge(self) -> Charge:
        """Its noise and its sample rate, from which its ε follows."""
        return self._charge(self.federation.noise_multiplier)

    @property
    def secure(self) -> SecureRound:
        """The parties' computations for it in a secure sum."""
        if (terms := self.federation.secure) is None:
            raise ArgumentError(
                "this federation has a trusted server, not a secure sum"
            )
        fingerprint = self.federation.fingerprint
        return SecureRound(terms, fingerprint, self.number, self.shape[1])

    def is_reached(self, cost: float) -> bool:
        """Tell whether trials that cost so many full trainings are enough for it."""
        return cost >= self.after - 1e-6

    def aggregation(self) -> mechanism.Aggregation:
        """Compute its weights and clip norm, which are too large to keep."""
        method, context = self.federation.method, self.federation.context
        weights, clip_norm = method.aggregation(context, self.number)
        shape = (self.shape[0], context.size)
        weights = check.tensor("the method's weights", weights, shape)
        if not weights.any():
            raise ArgumentError("the method's weights must not all be zero")
        clip_norm = check.positive("the method's clip norm", clip_norm)
        return mechanism.Aggregation(weights, clip_norm, method.sample_rate)

    # Whatever mode the caller is in, a method may fit a model, and cache tensors.
    @torch.inference_mode(False)
    def updates(self, sites: SiteBatch) -> list[Update]:
        """Return what each of `sites` sends. With no finished trial, that is zeros."""
        wanted = (len(sites), self.shape[1])
        if sites.finished == 0:
            vectors = torch.zeros(wanted, dtype=torch.float64)
        else:
            vectors = self.federation.method.summarise(sites, self.number)
        if (shape := vectors.shape) != wanted:
            check.refuse("the shape of the method's updates", str(wanted), shape)
        return list(map(self.update, sites.names, vectors))

    def update_once(self, site: SiteBatch) -> Update:
        """Return the update of one site that has no store to keep it in."""
        return self.updates(site)[0]

    def simulate(
        self, batches: Iterable[SiteBatch], seed: int
    ) -> tuple[Broadcast, float]:
        """Return the broadcast of the sites that take part, and the share clipped."""
        federation = self.federation
        inbox = torch.zeros(len(federation.sites), self.shape[1], dtype=torch.float64)
        for sites in batches:
            inbox[sites.numbers] = torch.stack([u.vector for u in self.updates(sites)])
        released = self.release(inbox, seed)
        broadcast = self.broadcast(released.vectors)
        if federation.secure is not None:
            broadcast = SimulatedBroadcast(**vars(broadcast))
        return broadcast, released.clipped

    def release(self, updates: mechanism.Rows, seed: int | None) -> mechanism.Release:
        """Pass the `N x M` updates through the mechanism. A seed is insecure."""
        noise = self.federation.calibrated_noise() * self.federation.noise_factor
        key = None if seed is None else (seed, "server", self.number)
        return mechanism.release(updates, self.aggregation(), noise, key)

    def entry(self, campaign: str, *, insecure: bool = False) -> Entry:
        """Return the ledger's record of its release, or of a site's envelope for it."""
        federation, privacy = self.federation, self.federation.privacy
        return Entry(
            campaign=campaign,
            round=self.number,
            name=federation.name,
            fingerprint=federation.fingerprint,
            **vars(self._charge(federation.calibrated_noise())),
            accountant=None if privacy is None else privacy.accountant,
            insecure=insecure,
            time=now(),
            neighbours=None if privacy is None else privacy.neighbours,
        )

    def verified(self, broadcast: Broadcast) -> Broadcast:
        """Refuse a broadcast of the wrong shape, or one that was altered."""
        check.tensor("a broadcast's vectors", broadcast.vectors, self.shape)
        if self.federation.secure is None:
            return self.broadcast(broadcast.vectors)
        if isinstance(broadcast, SimulatedBroadcast):
            return broadcast
        return self.secure.verified(broadcast)

    def merged(self, held: Broadcast | None, new: Broadcast) -> Broadcast | None:
        """Return what a site should hold once it gets `new`, or None for no change."""
        if held is None:
            return new if self._is_plausible(new) else None
        if not held.vectors.equal(new.vectors.cpu()):
            raise FormatError(
                f"this site holds a different broadcast for round {held.round}. A "
                "server that released a round twice has spent its privacy twice"
            )
        return None

    def update(self, site: str, vector: Tensor) -> Update:
        fingerprint = self.federation.fingerprint
        return Update(
            site=site, round=self.number, vector=vector, fingerprint=fingerprint
        )

    def broadcast(self, vectors: Tensor) -> Broadcast:
        fingerprint = self.federation.fingerprint
        return Broadcast(round=self.number, vectors=vectors, fingerprint=fingerprint)

    def _is_plausible(self, broadcast: Broadcast) -> bool:
        """Tell whether honest parties could have made a checked broadcast."""
        noise = self.federation.noise_multiplier
        return not self.federation.secure or self.secure.is_plausible(broadcast, noise)

    def _charge(self, noise: float) -> Charge:
        rate = self.federation.method.sample_rate if noise else 1.0
        return Charge(noise / sensitivity_factor(self.federation.privacy), rate)
