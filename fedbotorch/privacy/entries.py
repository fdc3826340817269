"""The record of a release, which a party's store and its ledger both keep."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

from fedbotorch.formats.store import Database
from fedbotorch.privacy.guarantee import REPLACEMENT, Charge

# This is a released migration step, so it must not change. In a secure sum, `vectors`
# is a site's envelope in JSON, and with ballots its ballot. It is empty for the server
# of either, and for a plain update.
TABLE = """
    CREATE TABLE releases (
        campaign TEXT NOT NULL, round INTEGER NOT NULL, name TEXT,
        fingerprint TEXT NOT NULL, noise_multiplier REAL NOT NULL,
        sample_rate REAL NOT NULL, accountant TEXT, insecure INTEGER NOT NULL,
        time TEXT NOT NULL, vectors BLOB NOT NULL, PRIMARY KEY (campaign, round))
"""
# Older rows do not say which neighbours their noise multiplier is relative to.
NEIGHBOURS = "ALTER TABLE releases ADD COLUMN neighbours TEXT"
EPSILON = "ALTER TABLE releases ADD COLUMN epsilon REAL"


class Entry(NamedTuple):
    """A release without its vectors. All of it may be shown to a reviewer.

    Attributes:
        campaign: It is made from the random id of the party's store, so a federation
            that is run twice is two campaigns.
        name: The federation's name.
        noise_multiplier: 0 for a ballot and without privacy. `accountant` is then None.
        insecure: Whether the noise came from a seed.
        time: In UTC, in ISO 8601.
        neighbours: As in its `Privacy`, or None if that is not known.
        epsilon: A private ballot's pure ε, and otherwise None.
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
    neighbours: str | None = None
    epsilon: float | None = None

    @property
    def nominal_charge(self) -> Charge:
        """The cost that the release would have if its noise were secret."""
        return Charge(self.noise_multiplier, self.sample_rate, self.epsilon)

    @property
    def charge(self) -> Charge:
        """The true cost. Seeded noise counts as none, since a seed can be guessed."""
        return Charge(0.0, 1.0) if self.insecure else self.nominal_charge

    @property
    def replacement_charge(self) -> Charge:
        """The true cost for replacing a site's data, or a bound on it."""
        divisor = 1.0 if self.neighbours == "replace" else REPLACEMENT
        charge = self.charge
        return replace(charge, noise_multiplier=charge.noise_multiplier / divisor)


_COLUMNS = ", ".join(Entry._fields)


def campaign_label(name: str | None, fingerprint: str) -> str:
    return f"{name or 'unnamed'} ({fingerprint[:12]})"


def entries_in(db: Database) -> list[Entry]:
    """Return the entries in the order in which they were written."""
    query = f"SELECT {_COLUMNS} FROM releases ORDER BY rowid"
    entries = map(Entry._make, db.execute(query))
    return [entry._replace(insecure=bool(entry.insecure)) for entry in entries]


def vectors_in(db: Database, campaign: str, round_: int) -> bytes | None:
    query = "SELECT vectors FROM releases WHERE campaign = ? AND round = ?"
    row = db.execute(query, (campaign, round_)).fetchone()
    return row and row[0]


def write(db: Database, entry: Entry, vectors: bytes) -> None:
    """Write the charge and the broadcast as one row, so that neither exists alone."""
    query = (
        f"INSERT INTO releases ({_COLUMNS}, vectors) VALUES ({'?, ' * len(entry)} ?)"
    )
    db.execute(query, (*entry, vectors))


def reconcile(campaign: str, store: Database, ledger: Database) -> None:
    """Copy to a store and to its ledger the releases that only the other has.

    Where they differ in a round, it was released twice, and the ledger gets both.
    """
    own, known = _rounds(campaign, store), _rounds(campaign, ledger)
    for round_ in sorted(known.keys() - own.keys()):
        write(store, *known[round_])
    for round_, (entry, vectors) in own.items():
        if round_ not in known:
            write(ledger, entry, vectors)
        elif vectors != known[round_][1]:
            duplicate = f"{campaign}+{hashlib.sha256(vectors).hexdigest()[:16]}"
            if vectors_in(ledger, duplicate, round_) is None:
                write(ledger, entry._replace(campaign=duplicate), vectors)


def _rounds(campaign: str, db: Database) -> dict[int, tuple[Entry, bytes]]:
    query = (
        f"SELECT {_COLUMNS}, vectors FROM releases WHERE campaign = ? ORDER BY rowid"
    )
    rows = db.execute(query, (campaign,))
    return {row[1]: (Entry(*row[:-1]), row[-1]) for row in rows}
