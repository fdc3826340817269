"""SQLite files that say what they are, and that survive a kill at any moment."""

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedbotorch import _checks as check
from fedbotorch.errors import StorageError

PathLike = str | os.PathLike[str]
Database = sqlite3.Connection

# SQLite's application ids, "FBTt", "FBTs", "FBTl" and "FBTa".
_KINDS = {
    0x46425474: "tuner store",
    0x46425473: "server store",
    0x4642546C: "ledger",
    0x46425461: "agent store",
}
_IDS = {kind: number for number, kind in _KINDS.items()}
_FACTS = "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
# A worker holds the lock while it chooses a point, and others may be in the queue.
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Layout:
    """A kind of store, its format version, and the statements that make its tables."""

    kind: str
    version: int
    tables: str


class Store:
    """A store in a file, or in memory if `path` is None. A missing file is made.

    A file is open only during a transaction, so threads and forks share nothing, and
    there is nothing to close.
    """

    def __init__(self, path: PathLike | None, layout: Layout) -> None:
        self.path = None if path is None else check.path("storage", path).resolve()
        self._lock = threading.RLock()
        if self.path is None:
            self._memory = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, self._memory.close)
        else:
            _check_place(self.path)
        with self._transaction("BEGIN IMMEDIATE", mode="rwc") as db:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                self._check(db, layout)
            else:
                self._create(db, layout)

    def __str__(self) -> str:
        return str(self.path or "the store in memory")

    def reading(self) -> AbstractContextManager[Database]:
        """One consistent view."""
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[Database]:
        """The only writer. All of it is on disk when the block ends, or none is."""
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def _transaction(self, begin: str, mode: str = "rw") -> Iterator[Database]:
        opened = _connected(self.path, mode) if self.path else nullcontext(self._memory)
        with self._lock, _translating(self), opened as db:
            # An interrupt can land before the clean-up of the last transaction.
            db.rollback()
            try:
                db.execute(begin)
                yield db
                db.commit()
            finally:
                db.rollback()

    def _create(self, db: Database, layout: Layout) -> None:
        if self.path is not None:
            # It will hold scores or updates, which are what the noise protects.
            self.path.chmod(0o600)
        db.execute(f"PRAGMA application_id = {_IDS[layout.kind]}")
        db.execute(f"PRAGMA user_version = {layout.version}")
        for statement in (_FACTS, *layout.tables.split(";")):
            db.execute(statement)

    def _check(self, db: Database, layout: Layout) -> None:
        if (kind := _kind(db, self)) != layout.kind:
            raise StorageError(f"{self} is a {kind}, not a {layout.kind}")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > layout.version:
            raise StorageError(
                f"{self} has format version {version}, and this release reads up to "
                f"version {layout.version}; upgrade fedbotorch"
            )


def kind_of(path: PathLike) -> str:
    """What an existing file is, such as "tuner store" or "ledger"."""
    path = check.path("path", path)
    if not path.exists():
        raise StorageError(f"{path} does not exist")
    with _translating(path), _connected(path.resolve(), "rw") as db:
        return _kind(db, path)


def existing(path: PathLike, layout: Layout) -> Store:
    """Open a store, and never make one."""
    kind_of(path)
    return Store(path, layout)


def fact(db: Database, name: str) -> Any:
    """A value from the table of facts that every store has, or None."""
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row and json.loads(row[0])


def set_facts(db: Database, **facts: Any) -> None:
    rows = [(name, json.dumps(value)) for name, value in facts.items()]
    db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)


def now() -> str:
    """The time in UTC, in ISO 8601."""
    return datetime.now(UTC).isoformat(timespec="seconds")


@contextmanager
def _connected(path: Path, mode: str) -> Iterator[Database]:
    address = f"{path.as_uri()}?mode={mode}"
    db = sqlite3.connect(address, _PATIENCE_SECONDS, isolation_level=None, uri=True)
    with closing(db):
        # EXTRA also syncs the folder, so that a power cut cannot undo a commit.
        db.execute("PRAGMA synchronous = EXTRA")
        db.execute("PRAGMA fullfsync = ON")
        db.execute("PRAGMA secure_delete = ON")
        yield db


@contextmanager
def _translating(place: object) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"cannot use {place}: {error}") from error


def _check_place(path: Path) -> None:
    with _translating(path):
        if not path.parent.is_dir():
            raise StorageError(f"cannot make {path}: there is no folder {path.parent}")
        # SQLite would take a file of one byte for an empty one, and overwrite it.
        if path.is_file() and path.stat().st_size == 1:
            raise StorageError(f"{path} is not a store that fedbotorch made")


def _kind(db: Database, place: object) -> str:
    (number,) = db.execute("PRAGMA application_id").fetchone()
    if number not in _KINDS:
        raise StorageError(f"{place} is not a store that fedbotorch made")
    return _KINDS[number]
