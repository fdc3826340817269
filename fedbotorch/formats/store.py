"""SQLite stores with a kind, a format version, migrations and a checksum."""

import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import StorageError
from fedbotorch.formats import checksums, writing

PathLike = str | os.PathLike[str]
Database = sqlite3.Connection
Step = str | Callable[[Database], None]
"""A migration: SQL statements separated by semicolons, or a function. Never commit."""

# SQLite's application ids, "FBTt", "FBTs", "FBTl", "FBTa" and "FBTh".
_IDS = {
    "tuner store": 0x46425474,
    "server store": 0x46425473,
    "ledger": 0x4642546C,
    "agent store": 0x46425461,
    "holder store": 0x46425468,
}
_READ, _WRITE = "BEGIN", "BEGIN IMMEDIATE"
_FACTS = "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
# A worker holds the lock while it chooses a point, and others may be in the queue.
_LOCK_TIMEOUT_SECONDS = 600
# SQLite ignores Ctrl-C while it waits, so it waits only this long at a time.
_WAIT_SECONDS = 0.25
_SMALLEST_PAGE_BYTES = 512
# SQLite reports a quota, or space that runs out late, as a mere failure to write.
_CAUSES = {"SQLITE_FULL": writing.FULL} | dict.fromkeys(
    ("SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC", "SQLITE_IOERR_TRUNCATE"),
    f"{writing.FULL}, over its quota, or failing",
)


class Damaged(StorageError):
    """A store's file that is empty, cut short or changed."""

    def __str__(self) -> str:
        return f"{super().__str__()}. Restore it from a backup"


@dataclass(frozen=True)
class Layout:
    """A kind of store, and the migration steps that make its tables.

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
    """A store in a file, or in memory if `path` is None. Call `opening` first.

    A file is open only during a transaction, so threads and forks share nothing, and
    there is nothing to close. Its checksum is verified when it is opened, and whenever
    another program has changed it. A store of version 1 gains one when it is migrated.
    """

    def __init__(self, path: PathLike | None, layout: Layout) -> None:
        self.path = None if path is None else check.path("storage", path).resolve()
        self._layout, self._lock = layout, threading.RLock()
        # The file's `_stamp` when it was last known to be undamaged.
        self._verified: tuple[int, ...] | None = None
        if self.path is None:
            self._memory = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, self._memory.close)
            return
        with _storage_errors(self):
            if not (folder := self.path.parent).is_dir():
                raise StorageError(f"cannot make {self}: there is no folder {folder}")

    def __str__(self) -> str:
        return str(self.path or "the store in memory")

    @property
    def is_read_only(self) -> bool:
        if self.path is None or not self.path.is_file():
            return False
        # A write needs the folder too, for its journal.
        return not all(os.access(p, os.W_OK) for p in (self.path, self.path.parent))

    @contextmanager
    def opening(self) -> Iterator[Database]:
        """Begin a write transaction that first creates or migrates the store.

        A crash leaves the file as it was, and so does a block that raises because the
        store is someone else's. A new file appears only when it is whole, so an empty
        one is always damaged. If the file is read-only, the writes are dropped.
        """
        creating = writing.creating(self.path) if self.path else nullcontext()
        with _storage_errors(self), creating as draft:
            with self._transaction(_WRITE, is_opening=True, draft=draft) as db:
                yield db
            if draft and self.path and not self.path.exists():
                # SQLite would roll a deleted store's journal back into the new one.
                Path(f"{self.path}-journal").unlink(missing_ok=True)

    def reading(self) -> AbstractContextManager[Database]:
        """Begin a read transaction, which sees one consistent state."""
        return self._transaction(_READ)

    def writing(self) -> AbstractContextManager[Database]:
        """Begin the only write transaction. It reaches the disk whole or not at all."""
        return self._transaction(_WRITE)

    @contextmanager
    def _transaction(
        self, begin: str, is_opening: bool = False, draft: Path | None = None
    ) -> Iterator[Database]:
        path, layout, is_copy = self.path, self._layout, self.is_read_only
        is_summed = path and begin == _WRITE and layout.has_checksum(layout.version)
        connection: AbstractContextManager[Database]
        if path is None:
            connection = nullcontext(self._memory)
        elif is_copy:
            connection = _copy_in_memory(path)
        else:
            connection = _connect(draft or path, "rw", is_new=draft is not None)
        with self._lock, _storage_errors(self), connection as db:
            # An interrupt can land before the clean-up of the last transaction.
            db.rollback()
            try:
                _begin(db, begin)
                is_new = bool(draft) if path else is_opening and _is_blank(db)
                self._prepare(db, is_new, may_migrate=is_opening or is_copy)
                with checksums.updating(db) if is_summed else nullcontext():
                    before = db.total_changes
                    yield db
                if is_copy and not is_opening and db.total_changes > before:
                    raise StorageError(
                        f"cannot write {self}: it or its folder is read-only"
                    )
                _execute(db, "ROLLBACK" if begin == _READ else "COMMIT")
                self._verified = None if draft else self._stamp()
            finally:
                db.rollback()

    def _prepare(self, db: Database, is_new: bool, may_migrate: bool) -> None:
        """Create a new store, verify any other, and run the missing migrations."""
        layout, version = self._layout, 0
        if not is_new:
            version = self._verify(db)
        else:
            db.execute(f"PRAGMA application_id = {_IDS[layout.kind]}")
            db.execute(_FACTS)
        if version == layout.version:
            return
        # A backup may have replaced the file since it was opened.
        if not may_migrate:
            raise StorageError(f"{self} was replaced by an older file; open it again")
        for number, step in enumerate(layout.steps[version:], version + 1):
            if callable(step):
                step(db)
            else:
                # `executescript` would commit first.
                for statement in step.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {number}")
        if layout.has_checksum(layout.version):
            checksums.renew(db)

    def _stamp(self) -> tuple[int, ...] | None:
        if self.path is None:
            return None
        found = self.path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def _verify(self, db: Database) -> int:
        """Return the format version. Refuse a damaged, newer or other kind of store."""
        if (kind := _kind(db, self)) != self._layout.kind:
            raise StorageError(f"{self} is a {kind}, not a {self._layout.kind}")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > self._layout.version:
            raise StorageError(
                f"{self} has format version {version}, and this release reads up to "
                f"version {self._layout.version}; upgrade fedbotorch"
            )
        if version < 1:
            raise _damaged(self, f"its format version is {version}")
        # Reading all of it is slow, so a file is checked only when it has changed.
        if self.path is None or self._stamp() == self._verified:
            return version
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        if self.path.stat().st_size < db.execute(query).fetchone()[0]:
            raise _damaged(self, "its end is missing")
        if db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
            raise _damaged(self, "SQLite finds its tables inconsistent")
        if self._layout.has_checksum(version) and not checksums.holds(db):
            raise _damaged(self, "its content does not match its checksum")
        return version


def kind_of(path: PathLike) -> str:
    """Return the kind of an existing store, such as "tuner store" or "ledger"."""
    path = check.path("path", path)
    if not path.exists():
        raise StorageError(f"{path} does not exist")
    with _storage_errors(path), _connect(path.resolve(), "rw") as db:
        return _kind(db, path)


def existing(path: PathLike, layout: Layout) -> Store:
    """Return the store at `path`, which must exist already."""
    kind_of(path)
    return Store(path, layout)


def fact(db: Database, name: str) -> Any:
    """Return a value from the key-value table that every store has, or None."""
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row and json.loads(row[0])


def set_facts(db: Database, **facts: Any) -> None:
    """Store values in the key-value table. An unchanged value causes no write."""
    db.executemany(
        "INSERT INTO facts (name, value) VALUES (?, ?) ON CONFLICT (name) DO UPDATE "
        "SET value = excluded.value WHERE value != excluded.value",
        [(name, json.dumps(value)) for name, value in facts.items()],
    )


def now() -> str:
    """Return the time in UTC, in ISO 8601."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def _is_blank(db: Database) -> bool:
    return not db.execute("SELECT 1 FROM sqlite_master").fetchone()


def _kind(db: Database, place: object) -> str:
    (found,) = _execute(db, "PRAGMA application_id").fetchone()
    for kind, number in _IDS.items():
        if number == found:
            return kind
    raise StorageError(f"{place} is not a store that fedbotorch made")


@contextmanager
def _connect(path: Path, mode: str, is_new: bool = False) -> Iterator[Database]:
    # SQLite would take a file of one byte or none for a new database.
    if not is_new and (size := path.stat().st_size) < _SMALLEST_PAGE_BYTES:
        raise _unknown(path) if size else _damaged(path, "it is empty")
    address = f"{path.as_uri()}?mode={mode}"
    db = sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)
    with closing(db):
        # EXTRA also syncs the folder, so that a power cut cannot undo a commit.
        _execute(db, "PRAGMA synchronous = EXTRA")
        _execute(db, "PRAGMA fullfsync = ON")
        _execute(db, "PRAGMA secure_delete = ON")
        # The checksum's triggers need no file, and must see the rows that are replaced.
        _execute(db, "PRAGMA temp_store = MEMORY")
        _execute(db, "PRAGMA recursive_triggers = ON")
        yield db


@contextmanager
def _copy_in_memory(path: Path) -> Iterator[Database]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        with _connect(path, "ro") as db:
            _begin(db, _READ)
            db.backup(copy)
        yield copy


def _begin(db: Database, statement: str) -> None:
    """Begin a transaction and take its lock, so that no later statement waits."""
    _execute(db, statement)
    _execute(db, "SELECT 1 FROM sqlite_master").fetchall()


def _execute(db: Database, statement: str) -> sqlite3.Cursor:
    """Run a statement, and retry it while another process holds the lock."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while True:
        try:
            return db.execute(statement)
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorname == "SQLITE_BUSY"
            if not is_busy or time.monotonic() > deadline:
                raise


@contextmanager
def _storage_errors(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot use {place}: {writing.cause(error)}") from error
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_CORRUPT"):
            raise _damaged(place, f"SQLite says '{error}'") from error
        if name == "SQLITE_NOTADB":
            raise _unknown(place) from error
        raise StorageError(f"cannot use {place}: {_CAUSES.get(name, error)}") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise _damaged(place, "it holds text that cannot be read") from error


def _damaged(place: object, how: str) -> StorageError:
    return Damaged(f"{place} is damaged: {how}")


def _unknown(place: object) -> StorageError:
    return Damaged(f"{place} is damaged, or is not a store that fedbotorch made")
