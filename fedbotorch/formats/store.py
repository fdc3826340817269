"""SQLite files that say what they are, migrate, notice damage, and survive a kill."""

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import StorageError
from fedbotorch.formats import checksums
from fedbotorch.formats.connection import (
    begin,
    connected,
    copied,
    damaged,
    is_read_only,
    patiently,
    translating,
)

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
_READ, _WRITE = "BEGIN", "BEGIN IMMEDIATE"
_FACTS = "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)"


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

    def has_checksum(self, version: int) -> bool:
        return checksums.STEP in self.steps[:version]


class Store:
    """A store in a file, or in memory if `path` is None. Begin with `opening`.

    A file is open only during a transaction, so threads and forks share nothing, and
    there is nothing to close.
    """

    def __init__(self, path: PathLike | None, layout: Layout) -> None:
        self.path = None if path is None else check.path("storage", path).resolve()
        self._layout, self._lock = layout, threading.RLock()
        self._sound: tuple[int, ...] | None = None
        if self.path is None:
            self._memory = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, self._memory.close)
        else:
            _check_place(self.path)

    def __str__(self) -> str:
        return str(self.path or "the store in memory")

    @property
    def is_read_only(self) -> bool:
        return self.path is not None and is_read_only(self.path)

    @contextmanager
    def opening(self) -> Iterator[Database]:
        """`writing`, after a missing store is made or an older one migrated.

        All of that is one transaction with the block. So a kill leaves the file as it
        was, and so does a block that finds it to be someone else's. If the file is
        read-only, what the block writes is dropped.
        """
        with self._transaction(_WRITE, is_opening=True) as db:
            yield db

    def reading(self) -> AbstractContextManager[Database]:
        """One consistent view."""
        return self._transaction(_READ)

    def writing(self) -> AbstractContextManager[Database]:
        """The only writer. All of it is on disk when the block ends, or none is."""
        return self._transaction(_WRITE)

    @contextmanager
    def _transaction(
        self, statement: str, is_opening: bool = False
    ) -> Iterator[Database]:
        is_copy = self.is_read_only
        with self._lock, translating(self), self._connection(is_copy, is_opening) as db:
            # An interrupt can land before the clean-up of the last transaction.
            db.rollback()
            try:
                begin(db, statement)
                self._prepare(db, may_migrate=is_opening or is_copy)
                changes, before = self._changes(db, statement), db.total_changes
                yield db
                if is_copy and not is_opening and db.total_changes > before:
                    raise StorageError(
                        f"cannot write {self}: it or its folder is read-only"
                    )
                if changes:
                    changes.save()
                patiently(db, "ROLLBACK" if statement == _READ else "COMMIT")
                self._sound = self._stamp()
            finally:
                db.rollback()

    def _connection(
        self, is_copy: bool, is_opening: bool
    ) -> AbstractContextManager[Database]:
        if self.path is None:
            return nullcontext(self._memory)
        if is_copy:
            return copied(self.path)
        return connected(self.path, "rwc" if is_opening else "rw")

    def _changes(self, db: Database, statement: str) -> checksums.Changes | None:
        is_kept = self.path and self._layout.has_checksum(self._layout.version)
        return checksums.Changes(db) if is_kept and statement != _READ else None

    def _prepare(self, db: Database, may_migrate: bool) -> None:
        """Refuse what is damaged or someone else's, and bring the rest up to date."""
        layout = self._layout
        if may_migrate and _is_blank(db):
            self._create(db)
            version = 0
        else:
            version = self._version(db)
            # Reading all of it is slow, so a file is checked only when it has changed.
            if self._stamp() != self._sound:
                self._check(db, version)
        if version == layout.version:
            return
        # A backup may have replaced the file since it was opened.
        if not may_migrate:
            raise StorageError(f"{self} was replaced by an older file; open it again")
        for number, step in enumerate(layout.steps[version:], version + 1):
            _take(step, db)
            db.execute(f"PRAGMA user_version = {number}")
        if layout.has_checksum(layout.version):
            checksums.renew(db)

    def _stamp(self) -> tuple[int, ...] | None:
        if self.path is None:
            return None
        found = self.path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def _check(self, db: Database, version: int) -> None:
        assert self.path is not None
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        if self.path.stat().st_size < db.execute(query).fetchone()[0]:
            raise damaged(self, "its end is missing")
        if db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
            raise damaged(self, "SQLite finds its tables inconsistent")
        if self._layout.has_checksum(version) and not checksums.holds(db):
            raise damaged(self, "its content does not match its checksum")

    def _create(self, db: Database) -> None:
        if self.path is not None and not self.is_read_only:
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
            raise damaged(self, f"its format version is {version}")
        return version


def kind_of(path: PathLike) -> str:
    """What an existing file is, such as "tuner store" or "ledger"."""
    path = check.path("path", path)
    if not path.exists():
        raise StorageError(f"{path} does not exist")
    with translating(path), connected(path.resolve(), "rw") as db:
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
    """Storing a value that is there already is no write."""
    db.executemany(
        "INSERT INTO facts (name, value) VALUES (?, ?) ON CONFLICT DO UPDATE "
        "SET value = excluded.value WHERE value != excluded.value",
        [(name, json.dumps(value)) for name, value in facts.items()],
    )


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


def _is_blank(db: Database) -> bool:
    (number,) = db.execute("PRAGMA application_id").fetchone()
    return not number and not db.execute("SELECT 1 FROM sqlite_master").fetchone()


def _check_place(path: Path) -> None:
    with translating(path):
        if not path.parent.is_dir():
            raise StorageError(f"cannot make {path}: there is no folder {path.parent}")
        # SQLite would take a file of one byte for an empty one, and overwrite it.
        if path.is_file() and path.stat().st_size == 1:
            raise StorageError(f"{path} is not a store that fedbotorch made")


def _kind(db: Database, place: object) -> str:
    (number,) = patiently(db, "PRAGMA application_id").fetchone()
    if number not in _KINDS:
        raise StorageError(f"{place} is not a store that fedbotorch made")
    return _KINDS[number]
