"""The record of a release, which a party's store and its ledger both keep."""

import hashlib
from typing import NamedTuple

from fedbotorch.formats.store import Database
from fedbotorch.privacy.budget import Charge

# Part of released steps. In a secure sum, `vectors` is a site's envelope in JSON, and
# empty for the server.
TABLE = """
    CREATE TABLE releases (
        campaign TEXT NOT NULL, round INTEGER NOT NULL, name TEXT,
        fingerprint TEXT NOT NULL, noise_multiplier REAL NOT NULL,
        sample_rate REAL NOT NULL, accountant TEXT, insecure INTEGER NOT NULL,
        time TEXT NOT NULL, vectors BLOB NOT NULL, PRIMARY KEY (campaign, round))
"""


class Entry(NamedTuple):
    """A release without its vectors. All of it may be shown to a reviewer.

    Attributes:
        campaign: The random name of the server's store. One federation that is run
            twice is two campaigns. A site's is the fingerprint and its name.
        name: The federation's, as is `fingerprint`.
        noise_multiplier: 0 without privacy, when `accountant` is None.
        insecure: Whether the noise came from a seed.
        time: In UTC, in ISO 8601.
    """

    campaign: str
    round: int
    name: str | None
    fingerprint: str
    noise_multiplier: float
    sample_rate: float
    accountant: str | None
    insecure: bool
    time: str

    @property
    def nominal_charge(self) -> Charge:
        """What its noise would cost if it were secret."""
        return Charge(self.noise_multiplier, self.sample_rate)

    @property
    def charge(self) -> Charge:
        """Whoever guesses a seed can remove its noise, so that counts as none."""
        return Charge(0.0, 1.0) if self.insecure else self.nominal_charge


def campaign_label(name: str | None, fingerprint: str) -> str:
    return f"{name or 'unnamed'} ({fingerprint[:12]})"


def entries_in(db: Database) -> list[Entry]:
    """In the order in which they were written."""
    rows = db.execute(f"SELECT {', '.join(Entry._fields)} FROM releases ORDER BY rowid")
    return [
        entry._replace(insecure=bool(entry.insecure))
        for entry in map(Entry._make, rows)
    ]


def vectors_in(db: Database, campaign: str, round_: int) -> bytes | None:
    query = "SELECT vectors FROM releases WHERE campaign = ? AND round = ?"
    row = db.execute(query, (campaign, round_)).fetchone()
    return row and row[0]


def write(db: Database, entry: Entry, vectors: bytes) -> None:
    """The charge and the broadcast are one row, so neither exists without the other."""
    db.execute(
        f"INSERT INTO releases VALUES ({'?, ' * len(entry)} ?)", (*entry, vectors)
    )


def reconcile(campaign: str, store: Database, ledger: Database) -> None:
    """Give a store and its ledger each the releases that only the other has.

    Where they differ in a round, it was released twice, and the ledger gets both.
    """
    own, known = _rounds(campaign, store), _rounds(campaign, ledger)
    for round_ in sorted(known.keys() - own.keys()):
        write(store, *known[round_])
    for round_, (entry, vectors) in own.items():
        if round_ not in known:
            write(ledger, entry, vectors)
        elif vectors != known[round_][1]:
            twin = f"{campaign}+{hashlib.sha256(vectors).hexdigest()[:16]}"
            if vectors_in(ledger, twin, round_) is None:
                write(ledger, entry._replace(campaign=twin), vectors)


def _rounds(campaign: str, db: Database) -> dict[int, tuple[Entry, bytes]]:
    query = "SELECT * FROM releases WHERE campaign = ? ORDER BY rowid"
    rows = db.execute(query, (campaign,))
    return {row[1]: (Entry(*row[:-1]), row[-1]) for row in rows}
