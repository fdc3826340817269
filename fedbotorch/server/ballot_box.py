"""The ballots that a server has collected. It only relays them, and needs no trust."""

from fedbotorch.federation.ballots import BallotRound
from fedbotorch.federation.rounds import Round
from fedbotorch.formats.store import Database, now
from fedbotorch.messages import Ballot, Broadcast, Envelope, Update
from fedbotorch.server.inbox import Inbox

# A site is known by its name, since its number changes when the roster grows.
TABLE = """
    CREATE TABLE ballots (
        site TEXT PRIMARY KEY, choice INTEGER NOT NULL, signature BLOB NOT NULL,
        time TEXT NOT NULL)
"""


class BallotBox(Inbox):
    """An inbox that is never closed or erased, since ballots are public."""

    _plan: BallotRound

    def senders(self) -> list[str]:
        return [voter.site for voter in self.broadcast().voters]

    def broadcast(self) -> Broadcast:
        """Return the ballots so far."""
        rows = self._db.execute("SELECT site, choice, signature FROM ballots")
        return self._plan.broadcast_of({site: (n, mark) for site, n, mark in rows})

    def _keep(self, update: Update | Envelope, is_late: bool) -> str | None:
        assert isinstance(update, Ballot)
        if fault := self._plan.faults([update])[0]:
            return fault
        row = (update.site, update.choice, update.signature, now())
        self._db.execute("INSERT OR IGNORE INTO ballots VALUES (?, ?, ?, ?)", row)
        query = "SELECT choice FROM ballots WHERE site = ?"
        is_kept = self._db.execute(query, row[:1]).fetchone() == (update.choice,)
        return None if is_kept else "its site already sent another"


def inbox_of(db: Database, round_: Round) -> Inbox:
    return (BallotBox if isinstance(round_, BallotRound) else Inbox)(db, round_)
