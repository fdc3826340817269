"""The way out of a site. Each update is charged and stored before anyone sees it."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NoReturn, cast

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, NotDue, StorageError
from fedbotorch.federation import Federation
from fedbotorch.federation.rounds import Round
from fedbotorch.formats.store import Database, Store, fact
from fedbotorch.messages import Ballot, Broadcast, Envelope, Update
from fedbotorch.messages.ballot import statement
from fedbotorch.privacy import entries
from fedbotorch.privacy.ledger import Ledger, ledger_of, release_once
from fedbotorch.secure.keys import Key, remember_key, remembered_key
from fedbotorch.secure.terms import check_key

logger = logging.getLogger("fedbotorch.tuner")


class Outbox:
    """Charges a site's updates to its ledger, and signs or seals them if need be.

    Without a key or a ledger, it uses those that the store remembers.

    Args:
        has_board: Whether the site publishes. It then needs a ledger, even if its store
            is in memory.
    """

    def __init__(
        self,
        store: Store,
        federation: Federation,
        site: str,
        key: Key | None,
        ledger: Ledger | None,
        has_board: bool = False,
    ) -> None:
        self._store, self._federation, self._site = store, federation, site
        self._key, self._ledger, self._has_board = key, ledger, has_board

    def attach(self, db: Database) -> None:
        """Have the store remember the key's file and the ledger."""
        if self._key is not None:
            remember_key(db, self._key)
        if self._ledger is not None:
            is_new = fact(db, "ledger") is None
            self.ledger(db)
            if is_new:
                self._federation.warn_if_unaffordable(self._ledger, self._campaign(db))

    def ledger(self, db: Database) -> Ledger | None:
        """Return the site's ledger, once it and the store hold the same rounds."""
        ledger = ledger_of(self._store, db, self._ledger, self._site)
        if ledger is None and self._has_board:
            ledger = Ledger.default(self._site)
        if ledger is not None:
            had_voted = self._stored_ballot(db) is not None
            ledger.reconcile(self._campaign(db), db)
            if not had_voted and self._stored_ballot(db) is not None:
                self._warn_of_earlier_vote("its ledger")
        return ledger

    def ballot(self, db: Database, heard: Broadcast | None) -> Ballot | None:
        """Return the site's ballot, if it or its ledger has one, or `heard` does.

        One that it has heard of is public already. It is therefore charged whatever the
        cap, and it outranks a draw that may never have left the site.
        """
        round_, campaign = self._federation.ballot_round, self._campaign(db)
        public = round_.ballot_in(heard, self._site)
        if self._stored_ballot(db) is None:
            ledger = self.ledger(db)
            if public is not None and self._stored_ballot(db) is None:
                entries.write(db, round_.entry(campaign), public.to_json().encode())
                if ledger is not None:
                    ledger.reconcile(campaign, db)
                self._warn_of_earlier_vote("the ballots that it has read")
        return public or self._stored_ballot(db)

    def vote(
        self, db: Database, heard: Broadcast | None, draw: Callable[[], Update]
    ) -> Ballot:
        """Return the site's ballot, or else sign, charge and store `draw()`."""
        federation, campaign = self._federation, self._campaign(db)

        def drawn() -> tuple[entries.Entry, bytes]:
            key = None if federation.keys is None else self._own_key(db)
            ballot = cast(Ballot, draw())
            if key is not None:
                signed = statement(federation.fingerprint, self._site, ballot.choice)
                ballot = replace(ballot, signature=key.sign(signed))
            return federation.round(0).entry(campaign), ballot.to_json().encode()

        return self.ballot(db, heard) or Ballot.from_json(
            release_once(db, self.ledger(db), campaign, 0, drawn)
        )

    def charge(self, db: Database, round_: int, earlier: Collection[int]) -> None:
        """Charge for a plain update, once. The ledger never holds its numbers.

        Args:
            earlier: The other rounds that it has sent, perhaps before it had a ledger.
        """
        campaign, rounds = self._campaign(db), self._federation.rounds
        for number in sorted(set(earlier) - {round_}):
            if entries.vectors_in(db, campaign, number) is None:
                entries.write(db, rounds[number].entry(campaign), b"")
        ledger, entry = self.ledger(db), rounds[round_].entry
        release_once(db, ledger, campaign, round_, lambda: (entry(campaign), b""))

    def seal(self, db: Database, round_: int, update: Callable[[], Update]) -> Envelope:
        """Return the round's stored envelope. If there is none yet, seal `update()`."""
        planned, campaign = self._federation.round(round_), self._campaign(db)
        secure, ledger = planned.secure, self.ledger(db)
        if ledger is not None and entries.vectors_in(db, campaign, round_) is None:
            self._check_first(ledger, planned)

        def sealed() -> tuple[entries.Entry, bytes]:
            envelope = secure.seal(self._site, self._own_key(db), update().vector)
            return planned.entry(campaign), envelope.to_json().encode()

        return Envelope.from_json(release_once(db, ledger, campaign, round_, sealed))

    def check_own(self, update: Update) -> None:
        """Refuse an update that is not this site's, for one of the rounds."""
        federation = self._federation
        check.secret("update", update, Update)
        federation.check_fingerprint("the update", update.fingerprint)
        check.one_of("the update's site", update.site, [self._site])
        if federation.has_ballots:
            fault = federation.ballot_round.content_fault(
                cast(Ballot, check.secret("update", update, Ballot)),
                federation.public_settings(self._site),
            )
            if fault:
                raise ArgumentError(f"the ballot cannot count: {fault}")
        elif len(update.vector) != (length := federation.round(update.round).shape[1]):
            check.refuse("the update's length", str(length), len(update.vector))

    def _campaign(self, db: Database) -> str:
        """Name this store's campaign in a ledger. An older store has an empty id."""
        own = f"{self._federation.fingerprint} {self._site}"
        # All of a site's stores share one ballot, so that none draws a second.
        store_id = None if self._federation.has_ballots else fact(db, "id")
        return f"{own} #{store_id}" if store_id else own

    def _warn_of_earlier_vote(self, witness: str) -> None:
        logger.warning(
            f"According to {witness}, site {self._site!r} has voted in this federation "
            "before, and that ballot stands. To run a campaign again, give the "
            "federation a new name."
        )

    def _stored_ballot(self, db: Database) -> Ballot | None:
        if not self._federation.has_ballots:
            return None
        text = entries.vectors_in(db, self._campaign(db), 0)
        return None if text is None else Ballot.from_json(text)

    def _own_key(self, db: Database) -> Key:
        key = self._key or remembered_key(db) or _lacks_key(self._site)
        _check_key(self._federation, self._site, key)
        return key

    def _check_first(self, ledger: Ledger, round_: Round) -> None:
        """Holders answer once for a round, so a second envelope could never count."""
        own = f"{self._federation.fingerprint} {self._site}"
        for entry in ledger.entries():
            is_own = own in (entry.campaign, entry.campaign.rpartition(" #")[0])
            if is_own and entry.round == round_.number:
                raise StorageError(
                    f"site {self._site!r} sealed round {entry.round} of this "
                    f"federation at {entry.time}, from another store or study. Go on "
                    "with that one. To run a campaign again, give the federation a "
                    "new name"
                )


def check_credentials(
    federation: Federation,
    site: str,
    key: Key | None,
    ledger: Ledger | None,
    *,
    is_new: bool,
) -> None:
    """Check a site's key and ledger. A store that is not new may remember its key."""
    if ledger is not None:
        check.instance("ledger", ledger, Ledger)
    if key is not None:
        _check_key(federation, site, key)
    elif is_new and (federation.secure or federation.keys):
        _lacks_key(site)


def _check_key(federation: Federation, site: str, key: Key) -> None:
    if federation.secure is not None:
        federation.secure.check_key("site", site, key)
    elif federation.keys is not None:
        check_key("site", site, key, federation.keys, {})
    elif federation.has_ballots:
        raise ArgumentError(
            "this federation lists no keys, so nobody could check a signed ballot. "
            "Give it `keys`, or give the site no key"
        )
    else:
        raise ArgumentError(
            "a site has a key only in a secure sum, and this federation has a "
            "trusted server, which would see its updates"
        )


def check_open(round_: int, received: Collection[int]) -> None:
    if round_ in received:
        raise NotDue(
            f"round {round_} is closed: this site has its broadcast. No update was "
            "made, and nothing was charged"
        )


def check_due(round_: Round, cost: float, pending: int, done: Collection[int]) -> None:
    """Refuse to make a round's update, which is final, by what looks like a slip.

    Args:
        cost: That of the site's finished trials, in full trainings.
        done: The rounds whose updates it has made, or whose broadcasts it has.
    """
    if round_.is_reached(cost):
        return
    skipped = [number for number in range(round_.number) if number not in done]
    if pending:
        why = "Finish its pending trials first, or run others in their place"
    elif not round_.federation.round(0).is_reached(cost):
        why = "Run more trials first"
    elif skipped:
        why = f"It has not sent round {skipped[0]} yet"
    else:
        logger.warning(
            f"Round {round_.number} is due after {round_.after:g} trials, but its "
            f"update is made after {cost:g}, and is final."
        )
        return
    raise NotDue(
        f"round {round_.number} is due after {round_.after:g} trials, and this site "
        f"has finished {cost:g}. {why}. To send the update as it is, which is final, "
        "pass early=True, or --early to the command"
    )


def released_in(db: Database) -> list[tuple[bytes, str]]:
    """Return a store's envelopes or its ballot in JSON, each with its time."""
    return db.execute("SELECT vectors, time FROM releases ORDER BY round").fetchall()


def _lacks_key(site: str) -> NoReturn:
    raise ArgumentError(
        f"this federation lists keys, so site {site!r} needs its secret key: "
        "give it as key=, or with `site init --key`"
    )
