"""Steps that a later release might add. Its processes start quickly, without torch."""

import itertools
import os
import signal
import sqlite3

from fedbotorch.formats.store import Store


def measure_facts(db):
    for name, value in db.execute("SELECT name, value FROM facts").fetchall():
        db.execute("UPDATE facts SET size = ? WHERE name = ?", (len(value), name))


STEPS = (
    # More than SQLite's cache holds, so that it reaches the file before the commit.
    "CREATE TABLE padding (x); INSERT INTO padding VALUES (zeroblob(5000000))",
    "ALTER TABLE facts ADD size INTEGER",
    measure_facts,
)


def die_before_statement(number):
    """Kill this process just before SQLite runs its statement with this number."""
    connect, count = sqlite3.connect, itertools.count()

    def trace(statement):
        is_change = not statement.strip().startswith(
            ("PRAGMA", "SELECT", "CREATE TEMP", "--")
        )
        if is_change and next(count) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(trace)
        return db

    sqlite3.connect = traced


def migrate_until_killed(path, layout, statements):
    die_before_statement(statements)
    with Store(path, layout).opening():
        pass
