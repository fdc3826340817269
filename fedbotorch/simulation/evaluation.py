"""Run the user's objective, and turn whatever happens into an outcome."""

import logging
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future
from queue import Empty, SimpleQueue
from uuid import uuid4

from fedbotorch.devices import hosts_device
from fedbotorch.simulation.engines import (
    has_no_workers,
    is_survivable,
    lanes_in_place_of,
)
from fedbotorch.simulation.task import Job, Objective, Reply, run_job
from fedbotorch.trial import Outcome

logger = logging.getLogger("fedbotorch.simulation")

_PATIENCE_SECONDS = 10.0


class ExecutorStopped(Exception):
    """No more trials can run. The cause says why."""


class Evaluator:
    """Runs jobs in the executor, if there is one, and never anywhere else.

    An executor cannot tell which job killed a worker, and fails the jobs that waited
    too. So each lost job runs once more, with a worker to itself, before it fails.
    """

    def __init__(self, objective: Objective, executor: Executor | None) -> None:
        self._objective, self._executor = objective, executor
        self._lanes: list[Executor] = []

    @property
    def is_serial(self) -> bool:
        return self._executor is None

    def outcomes(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Outcome]]:
        """Each job's index and its outcome, as they finish."""
        if (executor := self._executor) is None:
            for index, job in enumerate(jobs):
                with hosts_device():
                    reply = run_job(self._objective, job)
                yield index, reply.outcome
            return
        seats = self._lanes or [executor] * len(jobs)
        lost = yield from self._attempt(executor, dict(enumerate(jobs)), seats)
        if not lost:
            return
        self._lanes = self._lanes or lanes_in_place_of(executor)
        seats = self._lanes or [executor]
        self._check_workers_start(seats[0])
        logger.warning("a worker died; running %d trial(s) again", len(lost))
        again = {index: jobs[index] for index in sorted(lost)}
        lost = yield from self._attempt(executor, again, seats)
        for index, error in lost.items():
            yield index, Outcome().failed("its worker died, and so did the next", error)

    def close(self) -> None:
        """End the processes that it started. The executor is the caller's."""
        for lane in self._lanes:
            lane.shutdown(cancel_futures=True)

    def _attempt(
        self, executor: Executor, jobs: dict[int, Job], seats: list[Executor]
    ) -> Generator[tuple[int, Outcome], None, dict[int, Exception]]:
        """Run one job at a time in each seat, and return those lost with a worker."""
        waiting, free = deque(jobs), deque(seats)
        running: dict[Future[Reply], tuple[int, Executor]] = {}
        done: SimpleQueue[Future[Reply]] = SimpleQueue()
        lost = {}
        try:
            while waiting or running:
                while waiting and free:
                    index, seat = waiting.popleft(), free.popleft()
                    future = self._submit(seat, jobs[index])
                    running[future] = index, seat
                    future.add_done_callback(done.put)
                index, seat = running.pop(future := _next(done, executor))
                free.append(seat)
                try:
                    reply = future.result()
                except Exception as error:
                    lost[index] = error
                else:
                    yield index, reply.outcome
        finally:
            for future in running:
                future.cancel()
        for cause in lost.values():
            if not is_survivable(executor, cause):
                raise ExecutorStopped(f"{type(cause).__name__}: {cause}") from cause
        return lost

    def _submit(self, seat: Executor, job: Job | None) -> Future[Reply]:
        try:
            return seat.submit(run_job, self._objective, job, uuid4().hex)
        except Exception as error:
            refused: Future[Reply] = Future()
            refused.set_exception(error)
            return refused

    def _check_workers_start(self, seat: Executor) -> None:
        """Where every worker dies, no trial is to blame."""
        try:
            self._submit(seat, None).result()
        except Exception as error:
            raise ExecutorStopped(
                "its workers die before they run a trial. Check the initializer, that "
                "a new process can import the objective, and that a script calls "
                'simulate under `if __name__ == "__main__":`'
            ) from error


def _next(done: SimpleQueue[Future[Reply]], executor: Executor) -> Future[Reply]:
    while True:
        try:
            return done.get(timeout=_PATIENCE_SECONDS)
        except Empty:
            if has_no_workers(executor):
                logger.warning("the Dask cluster has no workers; waiting for one")
                return done.get()
