"""The messages in a site's store: the updates it made, and the broadcasts it got."""

from collections.abc import Callable
from typing import NamedTuple

from fedbotorch.federation import Federation
from fedbotorch.formats.store import Database, fact, now, set_facts
from fedbotorch.formats.tensors import pack, unpack
from fedbotorch.messages import Ballot, Broadcast, Envelope, Update
from fedbotorch.site.outbox import released_in


class Sent(NamedTuple):
    """An update or an envelope that the site made, and when (in UTC and ISO 8601).

    Attributes:
        trials: How many trials it summarises, or None for an envelope or a ballot.
    """

    update: Update | Envelope
    trials: int | None
    time: str


class Mailbox:
    """Reads and writes a site's messages, inside a transaction on its store."""

    def __init__(self, federation: Federation, site: str) -> None:
        self._federation, self._site = federation, site
        self._broadcasts: dict[int, Broadcast] = {}
        self._last, self._ballots = 0, None

    def broadcasts(self, db: Database) -> dict[int, Broadcast]:
        """Return the broadcasts by round. Each is parsed only once."""
        if (ballots := fact(db, "ballots")) != self._ballots:
            self._broadcasts[0], self._ballots = Broadcast.from_json(ballots), ballots
        query = (
            "SELECT id, round, vectors, signed FROM broadcasts WHERE id > ? ORDER BY 1"
        )
        for row, number, vectors, signed in db.execute(query, (self._last,)).fetchall():
            round_ = self._federation.round(number)
            self._broadcasts[number] = (
                Broadcast.from_json(signed)
                if signed
                else round_.broadcast(unpack(vectors, *round_.shape))
            )
            self._last = row
        return self._broadcasts

    def receive(self, db: Database, checked: Broadcast) -> None:
        """Store what is new in a broadcast."""
        held = self.broadcasts(db).get(checked.round)
        broadcast = self._federation.round(checked.round).merged(held, checked)
        if broadcast is None:
            return
        # Ballots close no round, as a row among the broadcasts would.
        if self._federation.has_ballots:
            set_facts(db, ballots=broadcast.to_json())
            return
        signed = broadcast.to_json() if broadcast.answers else None
        db.execute(
            "INSERT INTO broadcasts (round, vectors, time, signed) VALUES (?, ?, ?, ?)",
            (broadcast.round, pack(broadcast.vectors), now(), signed),
        )

    def update(
        self, db: Database, round_: int, trials: int, make: Callable[[], Update]
    ) -> Update:
        """Return a round's stored update. If there is none yet, store `make()`."""
        query = "SELECT round, vector FROM updates WHERE round = ?"
        if row := db.execute(query, (round_,)).fetchone():
            return self._update(*row)
        row = (round_, pack((update := make()).vector), trials, now())
        db.execute("INSERT INTO updates VALUES (?, ?, ?, ?)", row)
        return update

    def sent(self, db: Database) -> list[Sent]:
        if self._federation.has_ballots or self._federation.secure is not None:
            kind = Ballot if self._federation.has_ballots else Envelope
            return [
                Sent(kind.from_json(text), None, at) for text, at in released_in(db)
            ]
        rows = db.execute("SELECT * FROM updates ORDER BY round")
        return [Sent(self._update(*row[:2]), *row[2:]) for row in rows]

    def _update(self, round_: int, vector: bytes) -> Update:
        return self._federation.round(round_).update(self._site, unpack(vector, -1))
