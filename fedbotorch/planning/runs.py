"""Repeats simulations over seeds, and scores them by their cost."""

import multiprocessing
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch

import fedbotorch as fb
from fedbotorch.simulation.run import Progress

T = TypeVar("T")

# Methods start in different ways, so a score leaves out the first trials. With early
# stopping it leaves out the cost of the first full trainings.
UNSCORED, UNSCORED_COST = 5, 2
# A site with no complete trial yet has the regret of a random setting.
NO_RESULT = 1.0


def quiet_federation(*arguments: Any, **options: Any) -> fb.Federation:
    """Make a federation without privacy warnings: a simulation protects no one."""
    with warnings.catch_warnings(action="ignore", category=fb.PrivacyWarning):
        return fb.Federation(*arguments, **options)


def regret_by_cost(result: fb.SimulationResult) -> list[float]:
    """Return the sites' mean regret after the cost of each full training."""
    bests = result.best_values_at(range(1, result.federation.trials + 1))
    return bests.nan_to_num(NO_RESULT).mean(0).tolist()


def over_seeds(
    runs: Sequence[tuple[Callable[[int], T], int]],
    workers: int,
    progress: Progress | None,
) -> list[list[T]]:
    """For each (function, count), return its results for `count` seeds from 0."""
    jobs = [partial(run, seed) for run, seeds in runs for seed in range(seeds)]
    results = []
    for result in _in_workers(jobs, workers):
        results.append(result)
        if progress:
            progress(len(results), len(jobs))
    in_order = iter(results)
    return [list(islice(in_order, seeds)) for _, seeds in runs]


def use_one_thread() -> None:
    """Limit torch to one thread. On small tensors, more only wait for each other."""
    torch.set_num_threads(1)


def _in_workers(jobs: Sequence[Callable[[], T]], workers: int) -> Iterator[T]:
    if workers == 1:
        use_one_thread()
        yield from map(operator.call, jobs)
        return
    # A forked torch can deadlock in its thread pool.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, use_one_thread) as pool:
        yield from pool.map(operator.call, jobs)
