"""What runs in a worker. Nothing here imports torch."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fedbotorch.trial import Outcome, outcome_of

Objective = Callable[[str, dict[str, Any]], Any]
Job = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Reply:
    """An outcome that can cross between processes, whatever the objective raised.

    An exception that fails to unpickle would break the pool that carries it.
    """

    outcome: Outcome

    def __reduce__(self) -> tuple[Any, ...]:
        _, reason, error = self.outcome
        if error is None:
            return Reply, (self.outcome,)
        pickled = b""
        with suppress(Exception):
            pickled = pickle.dumps(error)
        return _raised, (reason, pickled, "".join(traceback.format_exception(error)))


def run_job(objective: Objective, job: Job | None, ticket: str = "") -> Reply:
    """Run one trial. With no job, only show that a worker can load the objective.

    Args:
        ticket: Makes the call unique, for an executor that reuses equal calls' results.
    """
    if job is None:
        return Reply(Outcome(None))
    site, params = job
    # The copy keeps an objective that pops its arguments from changing the record.
    return Reply(outcome_of(objective, site, dict(params)))


def _raised(reason: str, pickled: bytes, remote_traceback: str) -> Reply:
    error: Exception = RuntimeError(reason)
    with suppress(Exception):
        error = pickle.loads(pickled)
    error.__cause__ = RuntimeError(f"in a worker:\n{remote_traceback}")
    return Reply(Outcome(None, reason, error))
