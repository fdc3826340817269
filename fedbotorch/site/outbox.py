"""The way out of a site. Each update is charged and stored before anyone sees it."""

import logging
from collections.abc import Callable, Collection
from typing import NoReturn

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, NotDue, StorageError
from fedbotorch.federation import Federation
from fedbotorch.federation.rounds import Round
from fedbotorch.formats.store import Database, Store, fact
from fedbotorch.messages import Envelope, Update
from fedbotorch.privacy import entries
from fedbotorch.privacy.ledger import Ledger, ledger_of, release_once
from fedbotorch.secure.keys import Key, remember_key, remembered_key

logger = logging.getLogger("fedbotorch.tuner")


class Outbox:
    """Charges a site's updates to its ledger, and in a secure sum seals them.

    Without a key or a ledger, it uses those that the store remembers.
    """

    def __init__(
        self,
        store: Store,
        federation: Federation,
        site: str,
        key: Key | None,
        ledger: Ledger | None,
    ) -> None:
        self._store, self._federation, self._site = store, federation, site
        self._key, self._ledger = key, ledger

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
        if ledger := ledger_of(self._store, db, self._ledger, self._site):
            ledger.reconcile(self._campaign(db), db)
        return ledger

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
            key = self._key or remembered_key(db) or _lacks_key(self._site)
            secure.terms.check_key("site", self._site, key)
            envelope = secure.seal(self._site, key, update().vector)
            return planned.entry(campaign), envelope.to_json().encode()

        return Envelope.from_json(release_once(db, ledger, campaign, round_, sealed))

    def check_own(self, update: Update) -> None:
        """Refuse an update that is not this site's, for one of the rounds."""
        federation = self._federation
        check.secret("update", update, Update)
        federation.check_fingerprint("the update", update.fingerprint)
        check.one_of("the update's site", update.site, [self._site])
        if len(update.vector) != (length := federation.round(update.round).shape[1]):
            check.refuse("the update's length", str(length), len(update.vector))

    def _campaign(self, db: Database) -> str:
        """Name this store's campaign in a ledger. An older store has an empty id."""
        own = f"{self._federation.fingerprint} {self._site}"
        return f"{own} #{store_id}" if (store_id := fact(db, "id")) else own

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
    if federation.secure is None:
        if key is not None:
            raise ArgumentError(
                "a site has a key only in a secure sum, and this federation has a "
                "trusted server, which would see its updates"
            )
    elif key is not None:
        federation.secure.check_key("site", site, key)
    elif is_new:
        _lacks_key(site)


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


def envelopes_in(db: Database) -> list[tuple[Envelope, str]]:
    """Return a store's envelopes, each with the time at which it was sealed."""
    rows = db.execute("SELECT vectors, time FROM releases ORDER BY round")
    return [(Envelope.from_json(text), time) for text, time in rows]


def _lacks_key(site: str) -> NoReturn:
    raise ArgumentError(
        f"this federation has a secure sum, so site {site!r} needs its secret key: "
        "give it as key=, or with `site init --key`"
    )
