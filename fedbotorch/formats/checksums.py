"""A store's checksum. It is the sum of the rows' hashes, so writes update it cheaply.

It finds damage, and edits by other programs. It does not stop a forger.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STEP = "CREATE TABLE checksum (total BLOB NOT NULL)"
"""The migration step that gives a store its checksum."""
_BYTES = 32
_TABLES = """
    SELECT m.name, group_concat('{0}."' || c.name || '"')
    FROM sqlite_master m, pragma_table_info(m.name) c
    WHERE m.type = 'table' AND m.name != 'checksum' GROUP BY 1
"""


def holds(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT total FROM checksum").fetchall() == [(_compute(db),)]


def renew(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM checksum")
    db.execute("INSERT INTO checksum VALUES (?)", (_compute(db),))


@contextmanager
def updating(db: sqlite3.Connection) -> Iterator[None]:
    """Update the checksum for the block's writes, which temporary triggers report."""
    changes: list[int] = []
    db.create_function("tally", -1, lambda sign, *r: changes.append(sign * _hash(*r)))
    for table, columns in db.execute(_TABLES).fetchall():
        added = f"SELECT tally(1, '{table}', {columns.format('NEW')});"
        removed = f"SELECT tally(-1, '{table}', {columns.format('OLD')});"
        bodies = {"INSERT": added, "DELETE": removed, "UPDATE": added + removed}
        for event, body in bodies.items():
            db.execute(
                f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON {table} "
                f"BEGIN {body} END"
            )
    yield
    if change := sum(changes):
        (total,) = db.execute("SELECT total FROM checksum").fetchone()
        new = _packed(int.from_bytes(total) + change)
        db.execute("UPDATE checksum SET total = ?", (new,))


def _compute(db: sqlite3.Connection) -> bytes:
    schema = db.execute("SELECT type, name, sql FROM sqlite_master")
    total = sum(_hash(*row) for row in schema)
    for table, _ in db.execute(_TABLES).fetchall():
        rows = db.execute(f'SELECT * FROM "{table}"')
        total += sum(_hash(table, *row) for row in rows)
    return _packed(total)


def _hash(*row: Any) -> int:
    # SQLite may hand over a whole number as an integer or as a float.
    plain = [int(v) if isinstance(v, float) and v.is_integer() else v for v in row]
    text = json.dumps(plain, default=lambda blob: [hashlib.sha256(blob).hexdigest()])
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def _packed(total: int) -> bytes:
    return (total % 256**_BYTES).to_bytes(_BYTES)
