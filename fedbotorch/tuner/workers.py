"""Which of a store's workers are alive.

A worker holds a lock on an empty file beside the store. The operating system drops it
when the process ends, however that happens, so no clock or heartbeat is needed. The
lock belongs to one open file, so it works between threads too, and unlike SQLite's it
survives its process copying the folder.
"""

import glob
import os
import secrets
import sys
import weakref
from contextlib import suppress
from io import FileIO
from pathlib import Path

_held: weakref.WeakSet[FileIO] = weakref.WeakSet()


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
            except (BlockingIOError, PermissionError):
                names.add(path[-16:])
        return names


if sys.platform == "win32":
    import msvcrt

    def _hold(file: FileIO) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _hold(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _let_go() -> None:
        """A child that outlived its parent would keep the lock held."""
        for file in list(_held):
            file.close()

    os.register_at_fork(after_in_child=_let_go)


def _lock(path: Path) -> FileIO:
    _held.add(file := FileIO(path, "a"))
    try:
        _hold(file)
    except BaseException:
        file.close()
        raise
    return file


def _unlock(path: Path | None, lock: FileIO | None, process: int) -> None:
    # A forked child, such as a data loader, must leave its parent's file alone.
    if path is not None and lock is not None and process == os.getpid():
        lock.close()
        with suppress(OSError):
            path.unlink()
