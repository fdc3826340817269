"""The updates that wait for a release, and the log of those left out.

Only the operator may see any of this, because no noise protects it.
"""

import hashlib
import logging
import reprlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.federation.rounds import Round
from fedbotorch.formats.store import Database, now
from fedbotorch.formats.tensors import pack, unpack
from fedbotorch.messages import Envelope, Update

logger = logging.getLogger("fedbotorch.server")

# `site` is a number on the roster, and `vector` an update's numbers or an envelope's
# JSON. A release erases that; `digest` then still tells a retry from a second update.
TABLES = """
    CREATE TABLE updates (
        round INTEGER NOT NULL, site INTEGER NOT NULL, digest BLOB NOT NULL,
        time TEXT NOT NULL, vector BLOB, PRIMARY KEY (round, site));
    CREATE TABLE left_out (
        round INTEGER NOT NULL, site TEXT NOT NULL, reason TEXT NOT NULL,
        time TEXT NOT NULL, UNIQUE (round, site, reason))
"""
_MAX_LOGGED_NAME = 200


class LeftOut(NamedTuple):
    """An update that was not kept. `site` is the name that its sender claimed."""

    round: int
    site: str
    reason: str
    time: str


class Inbox:
    """One round's updates in one transaction. Slicing it gives rows of `N x M`."""

    def __init__(self, db: Database, round_: Round) -> None:
        self._db, self._federation, self._round = db, round_.federation, round_.number
        self._plan = round_
        _, self._length = round_.shape

    def put(self, update: Update | Envelope, *, is_late: bool) -> str | None:
        """Keep `update`, or log and return the reason not to."""
        sender = f"the update of {reprlib.repr(update.site)}"
        self._federation.check_fingerprint(sender, update.fingerprint)
        if update.round != self._round:
            check.refuse(f"the round of {sender}", str(self._round), update.round)
        if reason := self._keep(update, is_late):
            self._note(update.site, reason)
        return reason

    def drop(self, site: str, reason: str) -> None:
        query = "DELETE FROM updates WHERE round = ? AND site = ?"
        if self._db.execute(
            query, (self._round, self._federation.numbers[site])
        ).rowcount:
            self._note(site, reason)

    def envelopes(self) -> list[Envelope]:
        query = "SELECT vector FROM updates WHERE round = ? ORDER BY site"
        return [
            Envelope.from_json(t) for (t,) in self._db.execute(query, (self._round,))
        ]

    def senders(self) -> list[str]:
        roster = list(self._federation.numbers)
        query = "SELECT site FROM updates WHERE round = ? ORDER BY site"
        return [roster[number] for (number,) in self._db.execute(query, (self._round,))]

    def erase(self) -> None:
        query = "UPDATE updates SET vector = NULL WHERE round = ? AND vector NOT NULL"
        self._db.execute(query, (self._round,))

    def __getitem__(self, rows: slice) -> Tensor:
        block = torch.zeros(rows.stop - rows.start, self._length, dtype=torch.float64)
        found = self._db.execute(
            "SELECT site, vector FROM updates WHERE round = ? AND site BETWEEN ? AND ?",
            (self._round, rows.start, rows.stop - 1),
        ).fetchall()
        vectors = unpack(b"".join(vector for _, vector in found), -1, self._length)
        block[[number - rows.start for number, _ in found]] = vectors
        return block

    def _note(self, site: str, reason: str) -> None:
        name = site[:_MAX_LOGGED_NAME].encode(errors="replace").decode()
        row = (self._round, name, reason, now())
        self._db.execute("INSERT OR IGNORE INTO left_out VALUES (?, ?, ?, ?)", row)
        message = "round %d: the update of %s is left out: %s"
        logger.warning(message, self._round, reprlib.repr(site), reason)

    def _content(self, update: Update | Envelope) -> bytes | str:
        """Return the bytes to store, or a str that says why the update is left out."""
        if isinstance(update, Envelope):
            stamped = replace(update, fingerprint=self._federation.fingerprint)
            return self._plan.secure.fault_in(update) or stamped.to_json().encode()
        if len(update.vector) != self._length:
            return f"it has {len(update.vector)} numbers, not {self._length}"
        content = pack(update.vector)
        is_finite = np.isfinite(np.frombuffer(content, "<f8")).all()
        return content if is_finite else "it holds NaN or infinity"

    def _keep(self, update: Update | Envelope, is_late: bool) -> str | None:
        if (number := self._federation.numbers.get(update.site)) is None:
            return "it is not from a site on the roster"
        if isinstance(content := self._content(update), str):
            return content
        digest = hashlib.sha256(content).digest()
        query = "SELECT digest FROM updates WHERE round = ? AND site = ?"
        if earlier := self._db.execute(query, (self._round, number)).fetchone():
            return None if earlier == (digest,) else "its site already sent another"
        if is_late:
            is_sealed = isinstance(update, Envelope)
            return f"it came after the round's {'close' if is_sealed else 'release'}"
        row = (self._round, number, digest, now(), content)
        self._db.execute("INSERT INTO updates VALUES (?, ?, ?, ?, ?)", row)
        return None


def left_out_in(db: Database) -> list[LeftOut]:
    return [*map(LeftOut._make, db.execute("SELECT * FROM left_out ORDER BY rowid"))]
