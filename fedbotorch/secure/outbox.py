"""A site's envelopes. Each is paid for and stored before anyone sees it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.formats.store import Database, Store, fact
from fedbotorch.messages import Envelope, Update
from fedbotorch.privacy.entries import Entry
from fedbotorch.privacy.ledger import Ledger, linked_ledger, release_once
from fedbotorch.secure.keys import Key, remember_key, remembered_key

if TYPE_CHECKING:
    from fedbotorch.federation import Federation


class Outbox:
    """Seals a site's updates. Without a key or a ledger, it uses the store's own."""

    def __init__(
        self,
        store: Store,
        federation: "Federation",
        site: str,
        key: Key | None,
        ledger: Ledger | None,
    ) -> None:
        check_sealing(federation, site, key, ledger)
        self._store, self._federation, self._site = store, federation, site
        self._key, self._ledger = key, ledger
        # Holders answer once for a fingerprint, so a new store is not a new campaign.
        self._campaign = f"{federation.fingerprint} {site}" if federation.secure else ""

    def attach(self, db: Database) -> None:
        """Have the store remember the key's file and the ledger."""
        if self._key is not None:
            remember_key(db, self._key)
        if self._ledger is not None:
            is_new = fact(db, "ledger") is None
            self.ledger(db)
            if is_new:
                self._federation.warn_if_unaffordable(self._ledger, self._campaign)

    def ledger(self, db: Database) -> Ledger | None:
        """Return the site's ledger, once it and the store hold the same envelopes."""
        if ledger := linked_ledger(self._store, db, self._ledger):
            ledger.reconcile(self._campaign, db)
        return ledger

    def seal(self, db: Database, round_: int, update: Callable[[], Update]) -> Envelope:
        """Return the round's stored envelope. If there is none yet, seal `update()`."""
        planned = self._federation.round(round_)
        secure = planned.secure

        def sealed() -> tuple[Entry, bytes]:
            key = self._key or remembered_key(db) or _lacks_key(self._site)
            secure.terms.check_key("site", self._site, key)
            envelope = secure.seal(self._site, key, update().vector)
            return planned.entry(self._campaign), envelope.to_json().encode()

        text = release_once(
            db,
            linked_ledger(self._store, db, self._ledger),
            self._campaign,
            planned.number,
            sealed,
        )
        return Envelope.from_json(text)

    def check_own(self, update: Update) -> None:
        """Refuse an update that is not this site's, for one of the rounds."""
        federation = self._federation
        check.secret("update", update, Update)
        federation.check_fingerprint("the update", update.fingerprint)
        check.one_of("the update's site", update.site, [self._site])
        if len(update.vector) != (length := federation.round(update.round).shape[1]):
            check.refuse("the update's length", str(length), len(update.vector))


def check_sealing(
    federation: "Federation", site: str, key: Key | None, ledger: Ledger | None
) -> None:
    if federation.secure is None and (key, ledger) != (None, None):
        raise ArgumentError(
            "a site has a key and a ledger only in a secure sum, and this federation "
            "has a trusted server, which would see its updates"
        )
    if federation.secure is not None and key is not None:
        federation.secure.check_key("site", site, key)
    if ledger is not None:
        check.instance("ledger", ledger, Ledger)


def require_key(federation: "Federation", site: str, key: Key | None) -> None:
    if federation.secure is not None and key is None:
        _lacks_key(site)


def envelopes_in(db: Database) -> list[tuple[Envelope, str]]:
    """Return a store's envelopes, each with the time at which it was sealed."""
    rows = db.execute("SELECT vectors, time FROM releases ORDER BY round")
    return [(Envelope.from_json(text), time) for text, time in rows]


def _lacks_key(site: str) -> NoReturn:
    raise ArgumentError(
        f"this federation has a secure sum, so site {site!r} needs its secret key: "
        "give it as key=, or with `site init --key`"
    )
