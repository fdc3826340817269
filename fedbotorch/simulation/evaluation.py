"""Run the user's objective, and turn whatever happens into an outcome."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

from fedbotorch.trial import Outcome, as_score, outcome_of

Objective = Callable[[str, dict[str, Any]], Any]


def evaluate(
    objective: Objective,
    jobs: Sequence[tuple[str, dict[str, Any]]],
    executor: Executor | None,
) -> Iterator[Outcome]:
    """The outcome of each (site, params), in order."""
    if executor is None:
        for job in jobs:
            yield outcome_of(_score, objective, *job)
        return
    futures = [executor.submit(_score, objective, *job) for job in jobs]
    try:
        for future in futures:
            yield outcome_of(future.result)
    finally:
        for future in futures:
            future.cancel()


def _score(objective: Objective, site: str, params: dict[str, Any]) -> float | None:
    # The copy keeps an objective that pops its arguments from changing the record.
    return as_score(objective(site, dict(params)))
