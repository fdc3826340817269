"""What runs in a worker. Nothing here imports torch."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fedbotorch.trial import Course, Outcome

Objective = Callable[[str, dict[str, Any]], Any]
Job = tuple[str, dict[str, Any], Course]


@dataclass(frozen=True)
class Reply:
    """An outcome that can cross between processes, whatever the objective raised.

    An exception that fails to unpickle would break the pool that carries it.
    """

    outcome: Outcome

    def __reduce__(self) -> tuple[Any, ...]:
        if (error := self.outcome.error) is None:
            return Reply, (self.outcome,)
        pickled = b""
        with suppress(Exception):
            pickled = pickle.dumps(error)
        trace = "".join(traceback.format_exception(error))
        return _raised, (self.outcome._replace(error=None), pickled, trace)


def run_job(objective: Objective, job: Job | None, ticket: str = "") -> Reply:
    """Run one trial. With no job, only show that a worker can load the objective.

    Args:
        ticket: Makes the call unique, for an executor that reuses equal calls' results.
    """
    if job is None:
        return Reply(Outcome())
    site, params, course = job
    # The copy keeps an objective that pops its arguments from changing the record.
    *_, outcome = course.follow(lambda: objective(site, dict(params)))
    return Reply(outcome)


def _raised(outcome: Outcome, pickled: bytes, remote_traceback: str) -> Reply:
    error: Exception = RuntimeError(outcome.reason)
    with suppress(Exception):
        error = pickle.loads(pickled)
    error.__cause__ = RuntimeError(f"in a worker:\n{remote_traceback}")
    return Reply(outcome._replace(error=error))
