"""A store's checksum: the sum of its rows' hashes, so a write updates it at once.

It finds damage, and edits by other programs. It does not stop a forger.
"""

import hashlib
import json
import sqlite3
from typing import Any

STEP = "CREATE TABLE checksum (total BLOB NOT NULL)"
"""The step of a `Layout` from which its stores have one."""
_BYTES = 32
_TABLES = """
    SELECT m.name, group_concat('{0}."' || c.name || '"')
    FROM sqlite_master m, pragma_table_info(m.name) c
    WHERE m.type = 'table' AND m.name != 'checksum' GROUP BY 1
"""


def holds(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT total FROM checksum").fetchall() == [(_of_all(db),)]


def renew(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM checksum")
    db.execute("INSERT INTO checksum VALUES (?)", (_of_all(db),))


class Changes:
    """Follows one connection's writes, by triggers that only it has."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._change = db, 0
        db.create_function("tally", -1, self._tally)
        for table, columns in db.execute(_TABLES).fetchall():
            added = f"SELECT tally(1, '{table}', {columns.format('NEW')});"
            removed = f"SELECT tally(-1, '{table}', {columns.format('OLD')});"
            bodies = {"INSERT": added, "DELETE": removed, "UPDATE": added + removed}
            for event, body in bodies.items():
                db.execute(
                    f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON {table} "
                    f"BEGIN {body} END"
                )

    def save(self) -> None:
        if self._change:
            (total,) = self._db.execute("SELECT total FROM checksum").fetchone()
            new = _packed(int.from_bytes(total) + self._change)
            self._db.execute("UPDATE checksum SET total = ?", (new,))

    def _tally(self, sign: int, *row: Any) -> None:
        self._change += sign * _hash(*row)


def _of_all(db: sqlite3.Connection) -> bytes:
    total = sum(
        _hash(*row)
        for row in db.execute("SELECT type, name, sql FROM sqlite_master").fetchall()
    )
    for table, _ in db.execute(_TABLES).fetchall():
        total += sum(
            _hash(table, *row) for row in db.execute(f'SELECT * FROM "{table}"')
        )
    return _packed(total)


def _hash(*row: Any) -> int:
    # SQLite may hand over a whole number as an integer or as a float.
    plain = [int(v) if isinstance(v, float) and v.is_integer() else v for v in row]
    text = json.dumps(plain, default=lambda blob: [hashlib.sha256(blob).hexdigest()])
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def _packed(total: int) -> bytes:
    return (total % 256**_BYTES).to_bytes(_BYTES)
