"""SQLite files that say what they are, migrate, and survive a kill at any moment."""

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import StorageError

PathLike = str | os.PathLike[str]
Database = sqlite3.Connection
Step = str | Callable[[Database], None]
"""Statements with semicolons between them, or a function. Neither may commit."""

# SQLite's application ids, "FBTt", "FBTs", "FBTl", "FBTa" and "FBTh".
_KINDS = {
    0x46425474: "tuner store",
    0x46425473: "server store",
    0x4642546C: "ledger",
    0x46425461: "agent store",
    0x46425468: "holder store",
}
_IDS = {kind: number for number, kind in _KINDS.items()}
_FACTS = "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
# A worker holds the lock while it chooses a point, and others may be in the queue.
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Layout:
    """A kind of store, and the numbered steps that make its tables.

    Step n takes a store from version n - 1 to version n. A new store goes through all
    of them, as an old one does, so a released step never changes: add another.
    """

    kind: str
    steps: tuple[Step, ...]

    @property
    def version(self) -> int:
        return len(self.steps)


class Store:
    """A store in a file, or in memory if `path` is None. Begin with `opening`.

    A file is open only during a transaction, so threads and forks share nothing, and
    there is nothing to close.
    """

    def __init__(self, path: PathLike | None, layout: Layout) -> None:
        self.path = None if path is None else check.path("storage", path).resolve()
        self._layout, self._lock = layout, threading.RLock()
        if self.path is None:
            self._memory = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, self._memory.close)
        else:
            _check_place(self.path)

    def __str__(self) -> str:
        return str(self.path or "the store in memory")

    @contextmanager
    def opening(self) -> Iterator[Database]:
        """`writing`, after a missing store is made or an older one migrated.

        All of that is one transaction with the block. So a kill leaves the file as it
        was, and so does a block that finds it to be someone else's.
        """
        with self._transaction("BEGIN IMMEDIATE", mode="rwc") as db:
            is_new = db.execute("SELECT 1 FROM sqlite_master").fetchone() is None
            if is_new:
                self._create(db)
            version = 0 if is_new else self._version(db)
            for number, step in enumerate(self._layout.steps[version:], version + 1):
                _take(step, db)
                db.execute(f"PRAGMA user_version = {number}")
            yield db

    def reading(self) -> AbstractContextManager[Database]:
        """One consistent view."""
        return self._as_opened("BEGIN")

    def writing(self) -> AbstractContextManager[Database]:
        """The only writer. All of it is on disk when the block ends, or none is."""
        return self._as_opened("BEGIN IMMEDIATE")

    @contextmanager
    def _as_opened(self, begin: str) -> Iterator[Database]:
        with self._transaction(begin) as db:
            # A newer release may have migrated the file since, or a backup replaced it.
            if self._version(db) < self._layout.version:
                raise StorageError(
                    f"{self} was replaced by an older file; open it again"
                )
            yield db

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

    def _create(self, db: Database) -> None:
        if self.path is not None:
            # It will hold scores or updates, which are what the noise protects.
            self.path.chmod(0o600)
        db.execute(f"PRAGMA application_id = {_IDS[self._layout.kind]}")
        db.execute(_FACTS)

    def _version(self, db: Database) -> int:
        """The file's, unless this release cannot read it."""
        if (kind := _kind(db, self)) != self._layout.kind:
            raise StorageError(f"{self} is a {kind}, not a {self._layout.kind}")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > self._layout.version:
            raise StorageError(
                f"{self} has format version {version}, and this release reads up to "
                f"version {self._layout.version}; upgrade fedbotorch"
            )
        if version < 1:
            raise StorageError(f"{self} is damaged: its format version is {version}")
        return version


def kind_of(path: PathLike) -> str:
    """What an existing file is, such as "tuner store" or "ledger"."""
    path = check.path("path", path)
    if not path.exists():
        raise StorageError(f"{path} does not exist")
    with _translating(path), _connected(path.resolve(), "rw") as db:
        return _kind(db, path)


def existing(path: PathLike, layout: Layout) -> Store:
    """A store whose file must be there already."""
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


def _take(step: Step, db: Database) -> None:
    if callable(step):
        step(db)
        return
    # `executescript` would commit first.
    for statement in step.split(";"):
        db.execute(statement)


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
