"""Which of a store's workers are alive.

A worker holds a lock on an empty file beside the store. The operating system drops it
when the process ends, however that happens, so no clock or heartbeat is needed. The
lock belongs to one open file, so it works between threads too, and unlike SQLite's it
survives its process copying the folder. A forked child does not inherit it.
"""

import glob
import os
import secrets
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

# The names of workers inside `optimize` begin with this, and all others are in hex.
_OPTIMIZING = "run"
# The workers of this process, whatever their `Tuner`.
_own: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Worker:
    """A worker is alive until `end` is called, it is collected, or its process dies."""

    def __init__(self, store: Path | None, prefix: str) -> None:
        self.name = (prefix + secrets.token_hex(8))[:16]
        self.process, self.thread = os.getpid(), threading.get_ident()
        lock = _acquire(f"{store}-worker-{self.name}") if store else None
        self.end = weakref.finalize(self, _remove, lock, self.process)


class Workers:
    """The workers of one store.

    Use it only inside a writing transaction. Otherwise `alive` could take a new
    worker's file, which is not yet locked, for that of a dead worker.
    """

    def __init__(self, store: Path | None) -> None:
        self._store = store
        self._own: weakref.WeakSet[Worker] = weakref.WeakSet()

    def start(self, *, is_optimizing: bool = False) -> Worker:
        self._own.add(worker := Worker(self._store, _OPTIMIZING * is_optimizing))
        _own.add(worker)
        return worker

    def are_optimizing(self) -> bool:
        """Tell whether another thread or process is inside `optimize`."""
        here = os.getpid(), threading.get_ident()
        own = {each.name for each in list(_own) if (each.process, each.thread) == here}
        return any(name.startswith(_OPTIMIZING) for name in self.alive() - own)

    def alive(self) -> set[str]:
        """Return the names of the live workers, and remove the files of the others."""
        if self._store is None:
            return {worker.name for worker in self._own if worker.end.alive}
        names = set()
        for path in glob.glob(f"{glob.escape(str(self._store))}-worker-{'?' * 16}"):
            try:
                _remove(_acquire(path), os.getpid())
            except (TimeoutError, PermissionError):
                names.add(path[-16:])
        return names


def _acquire(path: str) -> BaseFileLock:
    # A soft lock would outlive a killed process.
    lock = FileLock(path, blocking=False, thread_local=False, fallback_to_soft=False)
    lock.acquire()
    return lock


def _remove(lock: BaseFileLock | None, process: int) -> None:
    # A forked child, such as a data loader, must leave its parent's file alone.
    if lock is not None and process == os.getpid():
        lock.release()
        with suppress(OSError):
            os.unlink(lock.lock_file)
