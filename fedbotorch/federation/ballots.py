"""The one round of a federation with ballots: drawing them, and checking them."""

import logging
import math
import reprlib
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import FormatError, escape_record
from fedbotorch.federation.rounds import Round
from fedbotorch.messages import Ballot, Broadcast, SimulatedBroadcast, Voter
from fedbotorch.messages.ballot import statement
from fedbotorch.optimizers import SiteBatch
from fedbotorch.privacy import response
from fedbotorch.privacy.guarantee import Charge
from fedbotorch.secure.keys import has_signed
from fedbotorch.sharing import Ballots
from fedbotorch.space.search_space import Params

logger = logging.getLogger("fedbotorch.ballots")
logger.addFilter(escape_record)

Votes = dict[str, tuple[int, bytes]]
"""Each voter's choice and signature."""

# Machines may round a logarithm differently, but by far less than this.
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class BallotRound(Round):
    """A round in which each site votes once. It never closes to late voters."""

    # The ballots of `Federation.update`, which has no store to keep them in.
    drawn: dict[str, Ballot] = field(default_factory=dict, repr=False)

    @property
    def method(self) -> Ballots:
        return cast(Ballots, self.federation.method)

    @property
    def epsilon(self) -> float:
        return self.federation.context.epsilon

    @property
    def options(self) -> int:
        """The number of settings on a ballot, k."""
        return self.method.options(self.federation.context)

    def settings(self, sites: Sequence[str]) -> list[list[Params]]:
        """Return each site's public settings, exactly as its trials have them."""
        federation = self.federation
        points = self.method.points(federation.context, sites).unbind(-2)
        spaces: list[Any] = [*federation.starts, *[federation.space] * len(points)]
        columns = (space.decode(X) for space, X in zip(spaces, points, strict=False))
        return list(map(list, zip(*columns, strict=True)))

    @torch.inference_mode(False)
    def updates(self, sites: SiteBatch) -> list[Any]:
        """Draw each site's ballot with the system's randomness. It is not signed."""
        ballots = []
        for site, settings, is_best in zip(
            sites.names, self.settings(sites.names), self._winners(sites), strict=True
        ):
            best = secrets.choice(is_best.nonzero()[:, 0].tolist())
            choice = response.respond(best, self.options, self.epsilon)
            ballots.append(self._ballot(site, settings, choice))
        return ballots

    def update_once(self, site: SiteBatch) -> Ballot:
        if (name := site.names[0]) not in self.drawn:
            self.drawn.setdefault(name, self.updates(site)[0])
        return self.drawn[name]

    @torch.inference_mode(False)
    def simulate(
        self, batches: Iterable[SiteBatch], seed: int
    ) -> tuple[Broadcast, float]:
        votes: Votes = {}
        for sites in batches:
            draws = sites.draws("ballot", seed)
            ties = draws.uniform("ties", self.options) * self._winners(sites)
            choices = response.simulated(
                ties.argmax(-1), self.options, self.epsilon, draws.uniform("coin", 2)
            )
            pairs = zip(sites.names, choices.tolist(), strict=True)
            votes |= {site: (choice, b"") for site, choice in pairs}
        kind = Broadcast if self.federation.keys is None else SimulatedBroadcast
        return self.broadcast_of(votes, kind), 0.0

    def faults(self, ballots: Sequence[Ballot]) -> list[str | None]:
        """Say for each ballot why it cannot count, or give None if it can."""
        known = list({each.site for each in ballots} & self.federation.numbers.keys())
        due = dict(zip(known, self.settings(known), strict=True)) if known else {}
        return [self._fault(each, due.get(each.site)) for each in ballots]

    def content_fault(self, ballot: Ballot, due: list[Params]) -> str | None:
        if not _are_same(ballot.settings, due):
            return "its settings are not those that its site was due"
        is_agreed = ballot.epsilon == self.epsilon
        return None if is_agreed else "its epsilon is not the federation's"

    def check(self, ballots: Sequence[Ballot]) -> None:
        for ballot, fault in zip(ballots, self.faults(ballots), strict=True):
            whose = f"the ballot of {reprlib.repr(ballot.site)}"
            self.federation.check_fingerprint(whose, ballot.fingerprint)
            if fault:
                raise FormatError(f"{whose} cannot count: {fault}")

    def tally(self, ballots: Iterable[Ballot]) -> Broadcast:
        """Return checked ballots as a broadcast. A site's first one counts."""
        votes: Votes = {}
        for each in ballots:
            votes.setdefault(each.site, (each.choice, each.signature))
        return self.broadcast_of(votes)

    def broadcast_of(
        self, votes: Votes, kind: type[Broadcast] = Broadcast
    ) -> Broadcast:
        ordered = sorted(votes.items())
        choices = [choice for _, (choice, _) in ordered]
        return kind(
            round=self.number,
            vectors=torch.tensor([choices], dtype=torch.float64),
            voters=tuple(Voter(site=site, signature=s) for site, (_, s) in ordered),
            fingerprint=self.federation.fingerprint,
        )

    def ballot_in(self, broadcast: Broadcast | None, site: str) -> Ballot | None:
        """Return a site's ballot if a checked broadcast has its vote."""
        vote = None if broadcast is None else votes_in(broadcast).get(site)
        return vote and self._ballot(site, self.settings([site])[0], *vote)

    def verified(self, broadcast: Broadcast) -> Broadcast:
        """Leave out the votes that cannot count, since the others are still good."""
        shape = (1, len(broadcast.voters))
        choices = check.tensor("a broadcast's vectors", broadcast.vectors, shape)
        if not torch.isin(choices.cpu(), torch.arange(self.options)).all():
            raise FormatError("the broadcast holds a choice that is on no ballot")
        is_simulated, votes = isinstance(broadcast, SimulatedBroadcast), {}
        for site, vote in votes_in(broadcast).items():
            if not is_simulated and (fault := self._voter_fault(site, *vote)):
                logger.warning("The vote of %.200r is left out: %s.", site, fault)
            else:
                votes[site] = vote
        return self.broadcast_of(votes, type(broadcast))

    def merged(self, held: Broadcast | None, new: Broadcast) -> Broadcast | None:
        earlier = {} if held is None else votes_in(held)
        votes = votes_in(new) | earlier
        is_same = held is not None and len(votes) == len(earlier)
        return None if is_same else self.broadcast_of(votes, type(new))

    def ranked(self, broadcast: Broadcast) -> list[Params]:
        """Return the common settings by their votes. The prior settles a tie."""
        context, anyone = self.federation.context, self.federation.sites[:1]
        counts = Counter(choice for choice, _ in votes_in(broadcast).values())
        prior = self.method.prior(context, [broadcast])
        heights = prior(self.method.points(context, anyone)[0]).tolist()
        order = sorted(range(self.options), key=lambda n: (-counts[n], -heights[n]))
        settings = self.settings(anyone)[0]
        return list({repr(settings[n]): settings[n] for n in order}.values())

    def _charge(self, noise: float) -> Charge:
        return Charge(0.0, 1.0, None if math.isinf(self.epsilon) else self.epsilon)

    def _ballot(
        self, site: str, settings: list[Params], choice: int, signature: bytes = b""
    ) -> Ballot:
        return Ballot(
            site=site,
            settings=settings,
            choice=choice,
            epsilon=self.epsilon,
            signature=signature,
            fingerprint=self.federation.fingerprint,
        )

    def _winners(self, sites: SiteBatch) -> Tensor:
        """Tell which settings have each site's best score, `b x k`."""
        scores = self.method.summarise(sites, self.number).nan_to_num(-math.inf)
        if scores.shape != (wanted := (len(sites), self.options)):
            check.refuse("the shape of the method's scores", str(wanted), scores.shape)
        return scores == scores.amax(-1, keepdim=True)

    def _fault(self, ballot: Ballot, due: list[Params] | None) -> str | None:
        if ballot.fingerprint not in (None, self.federation.fingerprint):
            return "it belongs to another federation"
        voter = self._voter_fault(ballot.site, ballot.choice, ballot.signature)
        return voter or self.content_fault(ballot, due or [])

    def _voter_fault(self, site: str, choice: int, signature: bytes) -> str | None:
        federation = self.federation
        if site not in federation.numbers:
            return "it is not from a site on the roster"
        if federation.keys is None:
            return (
                "it is signed, but the federation lists no keys" if signature else None
            )
        signed = statement(federation.fingerprint, site, choice)
        is_genuine = has_signed(federation.keys[site], signed, signature)
        return None if is_genuine else "its site has not signed it"


def votes_in(broadcast: Broadcast) -> Votes:
    pairs = zip(broadcast.voters, broadcast.vectors[0].long().tolist(), strict=True)
    return {voter.site: (choice, voter.signature) for voter, choice in pairs}


def _are_same(stated: list[Params], due: list[Params]) -> bool:
    def is_same(one: Any, other: Any) -> bool:
        if isinstance(one, float) and isinstance(other, float):
            return math.isclose(one, other, rel_tol=_TOLERANCE, abs_tol=1e-300)
        return one == other

    return stated == due or (
        list(map(set, stated)) == list(map(set, due))
        and all(
            is_same(one[name], value)
            for one, other in zip(stated, due, strict=True)
            for name, value in other.items()
        )
    )
