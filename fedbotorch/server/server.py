"""Collect updates, and release each round once."""

import itertools
import secrets
from collections.abc import Iterable
from typing import Self

from fedbotorch import _checks as check
from fedbotorch._store import (
    Database,
    Layout,
    PathLike,
    Store,
    existing,
    fact,
    now,
    set_facts,
)
from fedbotorch.errors import BudgetError
from fedbotorch.federation import Federation
from fedbotorch.federation.stored import bind, federation_in, pack, unpack
from fedbotorch.messages import Broadcast, Update
from fedbotorch.privacy import mechanism
from fedbotorch.privacy.budget import spent
from fedbotorch.server import entries, inbox
from fedbotorch.server.entries import Entry, entries_in, vectors_in
from fedbotorch.server.inbox import Inbox, LeftOut
from fedbotorch.server.ledger import Ledger, ledger_of

LAYOUT = Layout(
    kind="server store", version=1, tables=f"{entries.TABLE}; {inbox.TABLES}"
)
# Updates are stored this many at a time, so that a generator of them never runs under
# the lock, and need not fit in memory.
_BATCH = 4_096


class Server:
    """The trusted party: it clips, noises and accounts for the sites' updates.

    A broadcast is stored with its charge before it is returned, so neither a crash nor
    a second server on the same `storage` can spend a round twice.

    Args:
        storage: An SQLite file, made if it is missing and resumed if not. Without it
            the record is in memory, and a restart is a new campaign at a new cost.
        ledger: Adds this campaign's cost to that of others. `storage` remembers it.
        insecure_seed: For tests: makes the noise that of `simulate(seed=)`, in place
            of the operating system's entropy. It is recorded as no privacy.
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
        self._given = (
            None if ledger is None else check.instance("ledger", ledger, Ledger)
        )
        self._seed = insecure_seed
        if insecure_seed is not None:
            self._seed = check.integer("insecure_seed", insecure_seed)
        self._store = Store(storage, LAYOUT)
        with self._store.writing() as db:
            bind(self._store, db, federation)
            if fact(db, "campaign") is None:
                set_facts(db, campaign=secrets.token_hex(16))
            self._campaign: str = fact(db, "campaign")
            if ledger is not None:
                ledger_of(self._store, db, self._given)
                with ledger._store.writing() as book:
                    entries.reconcile(self._campaign, db, book)

    @classmethod
    def _open(
        cls,
        path: PathLike,
        *,
        ledger: Ledger | None = None,
        insecure_seed: int | None = None,
    ) -> Self:
        """The server of an existing store, which holds its federation."""
        federation = federation_in(existing(path, LAYOUT))
        return cls(federation, storage=path, ledger=ledger, insecure_seed=insecure_seed)

    @property
    def federation(self) -> Federation:
        """The agreement that it works under."""
        return self._federation

    @property
    def ledger(self) -> Ledger | None:
        """The ledger that it was given, now or when its storage was last used."""
        with self._store.writing() as db:
            return ledger_of(self._store, db, self._given)

    @property
    def broadcasts(self) -> list[Broadcast]:
        """The broadcasts so far, by round, for a site that has to catch up."""
        with self._store.reading() as db:
            rows = db.execute(
                "SELECT round, vectors FROM releases ORDER BY 1"
            ).fetchall()
        return [self._broadcast(*row) for row in rows]

    @property
    def epsilon(self) -> float:
        """This campaign's ε so far: 0.0 before a release, infinity without privacy.

        It bounds the effect of replacing one site's updates by zeros. With an insecure
        seed it is, like a simulation's, what secret noise would have cost.
        """
        return spent(self._federation.privacy, [e.charge for e in self._entries()])

    @property
    def replacement_epsilon(self) -> float:
        """The ε for replacing one site's data by any other data."""
        charges = [entry.charge for entry in self._entries()]
        return spent(self._federation.privacy, charges, sensitivity=2.0)

    def submit(self, update: Update) -> bool:
        """Keep an update until its round is released. Repeating a call is harmless.

        Returns:
            False if it is left out: it is not finite, has the wrong length, is from a
            stranger, is a site's second, or is late. The cause is logged.

        Raises:
            FedBoTorchError: If it belongs to another federation, or to no round.
        """
        return self._submit(
            check.instance("update", update, Update).round, [update]
        ) == [None]

    def release(self, round_: int, updates: Iterable[Update] = ()) -> Broadcast:
        """Submit `updates`, then close the round. An absent site counts as zero.

        A round that was released before gives the same broadcast, at no cost.

        Raises:
            BudgetError: Past the schedule's last round, or the ledger's cap.
            FedBoTorchError: If an update is for another federation or round. Nothing
                is then released or spent.
        """
        round_ = check.integer("round", round_, 0)
        if round_ >= len(self._federation.schedule):
            raise BudgetError(
                f"round {round_} is past the budget: "
                f"{self._federation._rounds_in_words}"
            )
        if not isinstance(updates, Iterable):
            check.refuse("updates", "a list of updates", updates)
        updates = iter(updates)
        while batch := list(itertools.islice(updates, _BATCH)):
            self._submit(round_, batch)
        with self._store.writing() as db:
            if ledger := ledger_of(self._store, db, self._given):
                self._release_through(ledger, db, round_)
            elif vectors_in(db, self._campaign, round_) is None:
                entries.write(db, *self._noised(db, round_))
            Inbox(db, self._federation, round_).erase()
            vectors = vectors_in(db, self._campaign, round_)
        assert vectors is not None
        return self._broadcast(round_, vectors)

    def __repr__(self) -> str:
        return f"<Server: {len(self._federation.sites)} sites, {self._store}>"

    def _submit(self, round_: int, updates: Iterable[Update]) -> list[str | None]:
        """For each update, why it is left out, or None. It is all or nothing."""
        self._federation._checked_round(round_)
        with self._store.writing() as db:
            box = Inbox(db, self._federation, round_)
            is_late = vectors_in(db, self._campaign, round_) is not None
            return [box.put(update, is_late=is_late) for update in updates]

    def _entries(self) -> list[Entry]:
        """This campaign's releases, oldest first, with their charges and times."""
        with self._store.reading() as db:
            return entries_in(db)

    @property
    def _insecure(self) -> bool:
        """Whether any release took its noise from a seed."""
        return any(entry.insecure for entry in self._entries())

    def _submitted(self, round_: int) -> list[str]:
        """For the operator alone: the sites whose update for this round was kept."""
        with self._store.reading() as db:
            return Inbox(db, self._federation, round_).senders()

    def _left_out(self) -> list[LeftOut]:
        """For the operator alone: the updates of all rounds that were not kept."""
        with self._store.reading() as db:
            return inbox.left_out_in(db)

    def _broadcast(self, round_: int, vectors: bytes) -> Broadcast:
        shape = self._federation._broadcast_shape
        return self._federation._broadcast(round_, unpack(vectors, *shape))

    def _noised(self, db: Database, round_: int) -> tuple[Entry, bytes]:
        federation, privacy = self._federation, self._federation.privacy
        secret = secrets.token_hex(32) if self._seed is None else self._seed
        released = mechanism.release(
            Inbox(db, federation, round_),
            federation._aggregation(round_),
            # Not `federation.noise_multiplier`, which may have been read from a store.
            federation._calibrated_noise(),
            key=(secret, "server", round_),
        )
        inbox.logger.info("round %d: %.1f%% clipped", round_, 100 * released.clipped)
        entry = Entry(
            campaign=self._campaign,
            round=round_,
            name=federation.name,
            fingerprint=federation.fingerprint,
            noise_multiplier=released.charge.noise_multiplier,
            sample_rate=released.charge.sample_rate,
            accountant=None if privacy is None else privacy.accountant,
            insecure=self._seed is not None,
            time=now(),
        )
        return entry, pack(released.vectors)

    def _release_through(self, ledger: Ledger, db: Database, round_: int) -> None:
        """The ledger commits the charge and the broadcast first, and the store copies.

        After a kill between the two commits, the next call finds them in the ledger.
        """
        with ledger._store.writing() as book:
            entries.reconcile(self._campaign, db, book)
            if vectors_in(book, self._campaign, round_) is None:
                entry, vectors = self._noised(db, round_)
                ledger._check_affords(book, entry)
                entries.write(book, entry, vectors)
                entries.write(db, entry, vectors)
