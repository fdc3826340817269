"""A connection to an SQLite file, whose waits can be interrupted."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedbotorch.errors import StorageError

Database = sqlite3.Connection

# A worker holds the lock while it chooses a point, and others may be in the queue.
_PATIENCE_SECONDS = 600
# SQLite ignores Ctrl-C while it waits, so it waits only this long at a time.
_WAIT_SECONDS = 0.25


@contextmanager
def connected(path: Path, mode: str) -> Iterator[Database]:
    address = f"{path.as_uri()}?mode={mode}"
    db = sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)
    with closing(db):
        # EXTRA also syncs the folder, so that a power cut cannot undo a commit.
        patiently(db, "PRAGMA synchronous = EXTRA")
        patiently(db, "PRAGMA fullfsync = ON")
        patiently(db, "PRAGMA secure_delete = ON")
        # The checksum's triggers need no file, and must see the rows that are replaced.
        patiently(db, "PRAGMA temp_store = MEMORY")
        patiently(db, "PRAGMA recursive_triggers = ON")
        yield db


@contextmanager
def copied(path: Path) -> Iterator[Database]:
    """The file's content in memory."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        with connected(path, "ro") as db:
            begin(db, "BEGIN")
            db.backup(copy)
        yield copy


def is_read_only(path: Path) -> bool:
    """A write needs the folder too, for its journal."""
    return path.is_file() and not all(
        os.access(p, os.W_OK) for p in (path, path.parent)
    )


def begin(db: Database, statement: str) -> None:
    """Begin a transaction and take its lock, so that no later statement waits."""
    patiently(db, statement)
    patiently(db, "SELECT 1 FROM sqlite_master").fetchall()


def patiently(db: Database, statement: str) -> sqlite3.Cursor:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return db.execute(statement)
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorname == "SQLITE_BUSY"
            if not is_busy or time.monotonic() > deadline:
                raise


@contextmanager
def translating(place: object) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"cannot use {place}: {error}") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise damaged(place, "it holds text that cannot be read") from error


def damaged(place: object, how: str) -> StorageError:
    return StorageError(f"{place} is damaged: {how}. Restore it from a backup")
