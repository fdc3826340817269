"""What runs in an executor's worker. Nothing here imports torch."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fedbotorch.trials import TrialRecord
from fedbotorch.trials.running import run_trial

Objective = Callable[..., Any]


class Job(NamedTuple):
    """A site's pending trial, and its scheduler's decision after each step."""

    site: str
    trial: TrialRecord
    should_stop: Callable[[TrialRecord], bool]


@dataclass(frozen=True)
class Reply:
    """A finished trial that can cross between processes, whatever the objective raised.

    An exception that fails to unpickle would break the pool that carries it.
    """

    trial: TrialRecord

    def __reduce__(self) -> tuple[Any, ...]:
        if (error := self.trial.error) is None:
            return Reply, (self.trial,)
        pickled = b""
        with suppress(Exception):
            pickled = pickle.dumps(error)
        return _with_error, (self.trial._replace(error=None), pickled, error.__notes__)


def run_job(objective: Objective, job: Job | None, ticket: str = "") -> Reply | None:
    """Run one trial. With no job, only show that a worker can load the objective.

    Args:
        ticket: Makes the call unique, for an executor that reuses equal calls' results.
    """
    if job is None:
        return None
    return Reply(run_trial(job.trial, partial(objective, job.site), job.should_stop))


def _with_error(trial: TrialRecord, pickled: bytes, notes: list[str]) -> Reply:
    error: Exception = RuntimeError(trial.reason)
    with suppress(Exception):
        error = pickle.loads(pickled)
    vars(error)["__notes__"] = notes
    return Reply(trial._replace(error=error))
