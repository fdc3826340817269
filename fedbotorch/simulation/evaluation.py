"""Runs a simulation's trials, in this process or in the user's executor."""

import logging
import sys
import traceback
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from queue import SimpleQueue
from typing import Any
from uuid import uuid4

from fedbotorch.devices import caller_device
from fedbotorch.simulation.job import Job, Objective, run_job
from fedbotorch.trials import TrialRecord

logger = logging.getLogger("fedbotorch.simulation")

_CHECK_WORKERS = (
    "If the workers die before they run a trial, check the initializer, that a new "
    "process can import the objective, and that a script calls simulate under "
    '`if __name__ == "__main__":`'
)


class ExecutorStopped(Exception):
    """No more trials can run. The cause says why."""


def evaluate(
    objective: Objective, executor: Executor | None, jobs: Sequence[Job]
) -> Iterator[tuple[str, TrialRecord]]:
    """Yield each job's site and its finished trial, in the order of finishing.

    Dask cannot tell which job killed a worker, and fails the jobs that waited too. So
    each lost job runs once more, by itself, before it fails.
    """
    if executor is None:
        for job in jobs:
            with caller_device():
                reply: Any = run_job(objective, job)
            yield job.site, reply.trial
        return
    if not (lost := (yield from _attempt(objective, executor, jobs))):
        return
    # If every worker dies, no trial is to blame.
    if error := _submit(objective, executor, None).exception():
        raise ExecutorStopped(f"its workers keep dying. {_CHECK_WORKERS}") from error
    logger.warning("a worker died; running %d trial(s) again", len(lost))
    for job in (job for job in jobs if job.site in lost):
        for error in (yield from _attempt(objective, executor, [job])).values():
            yield (
                job.site,
                job.trial.failed("its worker died, and so did the next", error),
            )


def _attempt(
    objective: Objective, executor: Executor, jobs: Sequence[Job]
) -> Generator[tuple[str, TrialRecord], None, dict[str, Exception]]:
    """Run the jobs, and return the errors of those that Dask lost with a worker."""
    running: dict[Future[Any], str] = {}
    # `as_completed` would wait for ever on a future that a shutdown has cancelled.
    done: SimpleQueue[Future[Any]] = SimpleQueue()
    lost = {}
    try:
        for job in jobs:
            running[future := _submit(objective, executor, job)] = job.site
            future.add_done_callback(done.put)
        while running:
            site = running.pop(future := done.get())
            try:
                trial = future.result().trial
            except Exception as error:
                lost[site] = error
            else:
                yield site, trial
    finally:
        for future in running:
            future.cancel()
    for cause in lost.values():
        if not _is_lost_dask_worker(cause):
            why = f"{type(cause).__name__}: {cause}"
            if isinstance(cause, BrokenExecutor):
                why += f" Unlike Dask, a pool cannot replace a worker. {_CHECK_WORKERS}"
            raise ExecutorStopped(why) from cause
    return lost


def _submit(objective: Objective, executor: Executor, job: Job | None) -> Future[Any]:
    try:
        return executor.submit(run_job, objective, job, uuid4().hex)
    except Exception as error:
        refused: Future[Any] = Future()
        refused.set_exception(error)
        return refused


def _is_lost_dask_worker(error: Exception) -> bool:
    if (dask := sys.modules.get("distributed")) is None:
        return False
    # Dask's executor raises this if a worker dies just as its result is being fetched.
    frames = traceback.extract_tb(error.__traceback__)
    was_fetching = isinstance(error, TypeError) and frames[-1].name == "_cascade_future"
    return was_fetching or isinstance(error, dask.KilledWorker)
