"""Collect updates, and release each round once."""

import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.errors import (
    ArgumentError,
    BudgetError,
    FormatError,
    StorageError,
    TooFewUpdates,
)
from fedbotorch.federation import Federation
from fedbotorch.federation.rounds import Round
from fedbotorch.federation.stored import bind, federation_in
from fedbotorch.formats import checksums
from fedbotorch.formats.store import (
    Database,
    Layout,
    PathLike,
    Store,
    existing,
    fact,
    set_facts,
)
from fedbotorch.formats.tensors import pack, unpack
from fedbotorch.messages import Answer, Ballot, Broadcast, Envelope, Request, Update
from fedbotorch.messages.base import each_of
from fedbotorch.privacy import entries
from fedbotorch.privacy.entries import Entry, entries_in, vectors_in
from fedbotorch.privacy.guarantee import replacement_sensitivity, spent
from fedbotorch.privacy.ledger import (
    Ledger,
    MissingLedger,
    ledger_of,
    linked_ledger,
    release_once,
)
from fedbotorch.secure import relay
from fedbotorch.secure.protocol import LostRound
from fedbotorch.server import ballot_box, inbox
from fedbotorch.server.ballot_box import BallotBox, inbox_of
from fedbotorch.server.inbox import Inbox, LeftOut

LAYOUT = Layout(
    "server store",
    steps=(
        f"{entries.TABLE}; {inbox.TABLES}",
        checksums.STEP,
        entries.NEIGHBOURS,
        f"{entries.EPSILON}; {ballot_box.TABLE}",
    ),
)
# Updates are stored this many at a time, so that a generator of them never runs under
# the lock, and need not fit in memory.
_BATCH = 4_096


@on_cpu
class Server:
    """The party that collects the sites' updates, and releases broadcasts.

    With ballots it only relays them, as a board would, and need not be trusted. Under
    the other methods it is trusted to clip and noise the updates, unless they are the
    envelopes of a [secure sum](secure.md).

    A broadcast is stored with its charge before it is returned, so neither a crash nor
    a second server on the same `storage` can spend a round twice.

    Args:
        storage: An SQLite file, made if it is missing and resumed if not. Without it
            the record is in memory, and a restart is a new campaign at a new cost.
        ledger: Adds this campaign's cost to that of others. `storage` remembers it.
            A server with a `storage` and no ledger charges `Ledger.default()`.
        insecure_seed: For tests: draws the noise of `simulate(seed=)`, so that the
            sites suggest what the simulation does. It is recorded as no privacy, and is
            kept out of the default ledger. It has no effect on ballots.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> privacy = fb.Privacy(epsilon=3.0)
        >>> federation = fb.Federation(space, ["oslo", "lyon"], 20, privacy=privacy)
        >>> server, tuner = fb.Server(federation), fb.Tuner(federation, "oslo")
        >>> tuner.optimize(lambda params: params["x"], until=federation.schedule[0])
        >>> server.submit(tuner.update(0))
        True
        >>> tuner.receive(server.release(0))
        >>> server.epsilon
        3.0
    """

    def __init__(
        self,
        federation: Federation,
        *,
        storage: PathLike | None = None,
        ledger: Ledger | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        self._federation = check.instance("federation", federation, Federation)
        if ledger is not None:
            check.instance("ledger", ledger, Ledger)
        if insecure_seed is not None:
            insecure_seed = check.integer("insecure_seed", insecure_seed)
            if federation.secure is not None:
                raise ArgumentError(
                    "a secure sum takes no seed: its holders draw the noise"
                )
        self._given = ledger
        self._seed = None if federation.has_ballots else insecure_seed
        self._store = Store(storage, LAYOUT)
        with self._store.opening() as db:
            bind(self._store, db, federation)
            if fact(db, "campaign") is None:
                set_facts(db, campaign=secrets.token_hex(16))
            self._campaign: str = fact(db, "campaign")
            is_new = fact(db, "ledger") is None
            self._reconcile(db)
            # Earlier releases kept the envelopes.
            for round_ in federation.rounds:
                if relay.is_settled(db, round_.number):
                    Inbox(db, round_).erase()
        if ledger is not None and is_new:
            federation.warn_if_unaffordable(ledger, self._campaign)

    @classmethod
    def open(cls, path: PathLike, **options: Any) -> Self:
        """Open the server of an existing store, which holds its federation."""
        return cls(federation_in(existing(path, LAYOUT)), storage=path, **options)

    @property
    def federation(self) -> Federation:
        """The agreement that it works under."""
        return self._federation

    @property
    def ledger(self) -> Ledger | None:
        """The ledger that it charges. One in memory, or seeded, may have none."""
        with self._store.writing() as db:
            return self._ledger(db)

    @property
    def broadcasts(self) -> list[Broadcast]:
        """The broadcasts so far, by round, for a site that has to catch up."""
        with self._store.writing() as db:
            self._reconcile(db)
            if self._federation.secure is not None:
                stored = (relay.released(db, r.number) for r in self._federation.rounds)
                return list(filter(None, stored))
            rounds = (r for r in self._federation.rounds if self._is_closed(db, r))
            return [self._broadcast(db, each) for each in rounds]

    @property
    def epsilon(self) -> float:
        """This campaign's ε so far: 0.0 before a release, infinity without privacy.

        It holds for the `neighbours` of the federation's `Privacy`. With an insecure
        seed, it is what secret noise would have cost, as in a simulation.
        """
        charges = [entry.nominal_charge for entry in self.entries()]
        return spent(self._federation.privacy, charges)

    @property
    def total_epsilon(self) -> float:
        """The ε of all its ledger's campaigns together, or without one of this one."""
        own, ledger = self.entries(), self.ledger
        return self.cost(own) if ledger is None else ledger.spent

    @property
    def replacement_epsilon(self) -> float:
        """The ε for replacing one site's data by any other data."""
        charges = [entry.nominal_charge for entry in self.entries()]
        privacy = self._federation.privacy
        return spent(privacy, charges, sensitivity=replacement_sensitivity(privacy))

    def submit(self, update: Update | Envelope) -> bool:
        """Keep an update until its round is released. Repeating a call is harmless.

        Returns:
            False if it is left out: it is not finite, has the wrong length, is from a
            stranger, is a site's second, is late, or lacks the signature that it
            needs. The logger `fedbotorch.server` says why, and the round can still be
            released. A ballot is never late.

        Raises:
            FedBoTorchError: If it belongs to another federation, or to no round.
        """
        return self.collect(self._checked("update", update).round, [update]) == [None]

    def close_round(
        self, round_: int, *, without: Sequence[str] = (), min_updates: int = 1
    ) -> dict[str, Request]:
        """In a secure sum, end a round and give each holder's request, by its name.

        The round's ε is spent here, since answers may follow. An absent site counts as
        zero. Repeating a call gives the same requests, until the round is released or
        lost. Its envelopes are then erased, and there are none.

        Args:
            without: Sites whose shares did not open. They are left out of this round,
                and of no other.
            min_updates: As for `release`.

        Raises:
            BudgetError: Past the schedule's last round, or the ledger's cap.
        """
        planned = self._planned(round_)
        if self._federation.secure is None:
            raise ArgumentError("only a secure sum has holders to ask: just release")
        sites = list(
            map(self._federation.checked_site, check.ordered("without", without))
        )
        with self._store.writing() as db:
            self._reconcile(db)
            if relay.is_settled(db, planned.number):
                return {}
            box = Inbox(db, planned)
            for site in sites:
                box.drop(site, "the operator has closed the round without its site")
            self._check_enough(db, planned, min_updates)
            if not self._is_closed(db, planned):
                self._check_first(db, planned)
            self._pay(db, planned, lambda: (planned.entry(self._campaign), b""))
            return planned.secure.requests(box.envelopes())

    def release(
        self,
        round_: int,
        updates: Iterable[Update] | Iterable[Answer] = (),
        *,
        min_updates: int = 1,
    ) -> Broadcast:
        """Submit `updates`, then close the round. An absent site counts as zero.

        Rounds may be released in any order. An update that is too large is clipped, and
        the store erases the round's updates. A round that was released before gives the
        same broadcast, at no cost. Ballots have one round, which never closes, and its
        broadcast is all the ballots so far.

        Args:
            updates: `submit` commits to the disk each time, so pass very many updates
                here, as a generator. In a secure sum, these are all the holders'
                answers to `close_round`.
            min_updates: With fewer updates than this, refuse and spend nothing. Whoever
                sees if a round is released then learns something of who took part.

        Raises:
            BudgetError: Past the schedule's last round, or the ledger's cap.
            FedBoTorchError: If an update is for another federation or round. Nothing
                is then released or spent. Also if a secure sum is longer than its
                envelopes and noise could make, which loses the round.
        """
        planned = self._planned(round_)
        if not isinstance(updates, Iterable):
            check.refuse("updates", "a list of updates", type(updates))
        if self._federation.secure is not None:
            return self._add_up(planned, each_of("the answers", updates, Answer))
        left: Iterator[Any] = iter(updates)
        while batch := list(itertools.islice(left, _BATCH)):
            self.collect(planned.number, batch)
        with self._store.writing() as db:
            self._reconcile(db)
            self._check_enough(db, planned, min_updates)
            self._pay(db, planned, partial(self._noised, db, planned))
            Inbox(db, planned).erase()
            return self._broadcast(db, planned)

    def abandon(self, round_: int) -> None:
        """Give up a secure sum's closed round for good, and erase its envelopes."""
        planned = self._planned(round_)
        number = planned.secure.number
        with self._store.writing() as db:
            self._check_closed(db, planned)
            if not relay.is_settled(db, number):
                relay.lose(db, number, f"round {number} was abandoned")
                Inbox(db, planned).erase()

    def collect(
        self, round_: int, updates: Iterable[Update | Envelope]
    ) -> list[str | None]:
        """Submit updates in one transaction, and say why each is left out, if it is."""
        updates = [self._checked("each update", each) for each in updates]
        with self._store.writing() as db:
            self._reconcile(db)
            planned = self._federation.round(round_)
            box, is_late = inbox_of(db, planned), self._is_closed(db, planned)
            return [box.put(update, is_late=is_late) for update in updates]

    @property
    def takes(self) -> type[Update] | type[Envelope]:
        """The kind of message that sites send it."""
        if self._federation.has_ballots:
            return Ballot
        return Update if self._federation.secure is None else Envelope

    def entries(self) -> list[Entry]:
        """List this campaign's releases, oldest first, with their charges and times."""
        with self._store.writing() as db:
            self._reconcile(db)
            return entries_in(db)

    def cost(self, releases: Sequence[Entry], *, sensitivity: float = 1.0) -> float:
        """Return the ε that holds for some releases. Seeded noise gives infinity."""
        charges = [entry.charge for entry in releases]
        return spent(self._federation.privacy, charges, sensitivity=sensitivity)

    def is_lost(self, round_: int) -> bool:
        """Tell whether a secure sum's round was closed, and can never be released."""
        with self._store.reading() as db:
            return relay.why_lost(db, self._federation.round(round_).number) is not None

    @property
    def insecure(self) -> bool:
        """Whether any release took its noise from a seed."""
        return any(entry.insecure for entry in self.entries())

    def submitted(self, round_: int) -> list[str]:
        """List the sites whose update was kept. Only the operator may see this."""
        with self._store.reading() as db:
            return inbox_of(db, self._federation.round(round_)).senders()

    def left_out(self) -> list[LeftOut]:
        """List the updates that were not kept. Only the operator may see this."""
        with self._store.reading() as db:
            return inbox.left_out_in(db)

    def __repr__(self) -> str:
        return f"<Server: {len(self._federation.sites)} sites, {self._store}>"

    def _reconcile(self, db: Database) -> None:
        """Copy in the releases that only the ledger has, after a crash or a restore."""
        # A store whose ledger is missing can still be read, though it cannot release.
        with suppress(MissingLedger):
            if ledger := self._ledger(db):
                ledger.reconcile(self._campaign, db)

    def _check_enough(self, db: Database, round_: Round, fewest: int) -> None:
        count = len(inbox_of(db, round_).senders())
        is_short = count < check.integer("min_updates", fewest, 0)
        if is_short and not self._is_closed(db, round_):
            raise TooFewUpdates(
                f"round {round_.number} has {count} of the {fewest} updates that it "
                "needs, so it stays open and has cost nothing. To go on with fewer, "
                "lower min_updates, or --min-updates for the command"
            )

    def _check_first(self, db: Database, round_: Round) -> None:
        """Holders answer once, so a second store could only get the old sum again."""
        ledger, fingerprint = self._ledger(db), self._federation.fingerprint
        for entry in ledger.entries() if ledger else ():
            is_same = (entry.fingerprint, entry.round) == (fingerprint, round_.number)
            # A site may share the ledger. Its campaigns start with the fingerprint.
            if is_same and not entry.campaign.startswith(fingerprint):
                raise StorageError(
                    f"round {entry.round} of this federation was closed at "
                    f"{entry.time}, from another store. Go on with that one. To run a "
                    "campaign again, give the federation a new name"
                )

    def _check_closed(self, db: Database, round_: Round) -> None:
        if not self._is_closed(db, round_):
            raise ArgumentError(
                f"round {round_.number} is still open. Close it, and have each holder "
                "answer its request"
            )

    def _add_up(self, round_: Round, answers: Iterable[Answer]) -> Broadcast:
        with self._store.writing() as db:
            self._check_closed(db, round_)
            if not relay.is_settled(db, round_.number):
                box, noise = Inbox(db, round_), self._federation.noise_multiplier
                relay.settle(db, round_.secure, answers, box.envelopes(), noise)
                box.erase()
            if broadcast := relay.released(db, round_.number):
                return broadcast
            why = relay.why_lost(db, round_.number)
        raise LostRound(why)

    def _broadcast(self, db: Database, round_: Round) -> Broadcast:
        """Return the broadcast of a released round that is not a secure sum."""
        if isinstance(box := inbox_of(db, round_), BallotBox):
            return box.broadcast()
        vectors = vectors_in(db, self._campaign, round_.number)
        assert vectors is not None
        return round_.broadcast(unpack(vectors, *round_.shape))

    def _checked(self, name: str, update: Any) -> Update | Envelope:
        if isinstance(update, Update) and self.takes is Envelope:
            raise ArgumentError(
                "a secure sum takes envelopes, and this is a plain update, which must "
                "never leave its site. `Tuner.seal` seals one"
            )
        if isinstance(update, Update) and not isinstance(update, self.takes):
            # It may be from a campaign that began under an earlier default method.
            self._federation.check_fingerprint("the update", update.fingerprint)
        return check.secret(name, update, self.takes)

    def _planned(self, round_: int) -> Round:
        try:
            return self._federation.round(round_)
        except FormatError as error:
            raise BudgetError(f"round {round_} is past the budget: {error}") from None

    def _is_closed(self, db: Database, round_: Round) -> bool:
        return vectors_in(db, self._campaign, round_.number) is not None

    def _pay(
        self, db: Database, round_: Round, release: Callable[[], tuple[Entry, bytes]]
    ) -> None:
        release_once(db, self._ledger(db), self._campaign, round_.number, release)

    def _ledger(self, db: Database) -> Ledger | None:
        # A seed is for tests, which must not make the user's own total infinite.
        is_test = self._seed is not None or any(e.insecure for e in entries_in(db))
        find = linked_ledger if is_test else ledger_of
        return find(self._store, db, self._given)

    def _noised(self, db: Database, round_: Round) -> tuple[Entry, bytes]:
        if self._federation.has_ballots:
            # Each site has randomised its own.
            return round_.entry(self._campaign), b""
        vectors, _, clipped = round_.release(Inbox(db, round_), self._seed)
        inbox.logger.info("round %d: %.1f%% clipped", round_.number, 100 * clipped)
        entry = round_.entry(self._campaign, insecure=self._seed is not None)
        return entry, pack(vectors)
