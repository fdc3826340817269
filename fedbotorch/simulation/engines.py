"""What a worker's death means to each kind of executor."""

import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any


class Lane(Executor):
    """One worker process, which is replaced when it dies and takes no other along."""

    def __init__(self, start: Callable[[], Executor]) -> None:
        self._start, self._pool = start, start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        try:
            return self._pool.submit(fn, *args, **kwargs)
        except BrokenProcessPool:
            self._pool.shutdown()
            self._pool = self._start()
            return self._pool.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(wait, cancel_futures=cancel_futures)


def is_survivable(executor: Executor, error: Exception) -> bool:
    """Whether `error` is the death of a worker that can be replaced."""
    # A subclass may set its workers up in ways that a lane would not repeat.
    if type(executor) is ProcessPoolExecutor:
        return isinstance(error, BrokenProcessPool)
    if (dask := sys.modules.get("distributed")) is None:
        return False
    # Dask's executor trips if a worker dies just as its result is being fetched.
    frames = traceback.extract_tb(error.__traceback__)
    has_tripped = isinstance(error, TypeError) and frames[-1].name == "_cascade_future"
    return has_tripped or isinstance(error, dask.KilledWorker)


def has_no_workers(executor: Any) -> bool:
    """Only a Dask cluster can be without."""
    dask = sys.modules.get("distributed.cfexecutor")
    is_dask = dask is not None and isinstance(executor, dask.ClientExecutor)
    return is_dask and not executor._client.nthreads()


def lanes_in_place_of(executor: Any) -> list[Executor]:
    """A lane for each worker of a process pool. Other executors mend themselves."""
    if type(executor) is not ProcessPoolExecutor:
        return []
    # A pool has no public way to tell how it was made.
    made = vars(executor)
    start = partial(
        ProcessPoolExecutor,
        1,
        made["_mp_context"],
        made["_initializer"],
        made["_initargs"],
        max_tasks_per_child=made["_max_tasks_per_child"],
    )
    return [Lane(start) for _ in range(made["_max_workers"])]
