"""Which of a store's workers are alive.

A worker holds a lock on an empty file beside the store. The operating system drops it
when the process ends, however that happens, so no clock or heartbeat is needed. The
lock is SQLite's, which works between threads too, and wherever the store itself does.
"""

import glob
import os
import secrets
import sqlite3
import weakref
from contextlib import suppress
from pathlib import Path


class Worker:
    """Alive until `end` is called, it is collected, or its process dies.

    Make one only inside a writing transaction, where `Workers.alive` cannot take its
    file, not yet locked, for a dead worker's.
    """

    def __init__(self, store: Path | None) -> None:
        self.name = secrets.token_hex(8)
        self.process = os.getpid()
        path = store and Path(f"{store}-worker-{self.name}")
        lock = None if path is None else _lock(path)
        self.end = weakref.finalize(self, _unlock, path, lock, self.process)


class Workers:
    """Call these only inside a writing transaction."""

    def __init__(self, store: Path | None) -> None:
        self._store = store
        self._own: weakref.WeakSet[Worker] = weakref.WeakSet()

    def start(self) -> Worker:
        self._own.add(worker := Worker(self._store))
        return worker

    def alive(self) -> set[str]:
        """The names of the live workers. The files of the others are removed."""
        if self._store is None:
            return {worker.name for worker in self._own if worker.end.alive}
        names = set()
        for path in glob.glob(f"{glob.escape(str(self._store))}-worker-{'?' * 16}"):
            try:
                _unlock(Path(path), _lock(Path(path)), os.getpid())
            except sqlite3.OperationalError:
                names.add(path[-16:])
        return names


def _lock(path: Path) -> sqlite3.Connection:
    lock = sqlite3.connect(path, 0, isolation_level=None, check_same_thread=False)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except BaseException:
        lock.close()
        raise
    return lock


def _unlock(path: Path | None, lock: sqlite3.Connection | None, process: int) -> None:
    # A forked child, such as a data loader, must leave its parent's lock alone.
    if path is not None and lock is not None and process == os.getpid():
        lock.close()
        with suppress(OSError):
            path.unlink()
