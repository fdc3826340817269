"""Run several ways of tuning on one problem, over seeds."""

import math
import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from fedbotorch.errors import PrivacyWarning
from fedbotorch.federation import Federation
from fedbotorch.methods.base import Method
from fedbotorch.privacy import Privacy
from fedbotorch.secure.terms import stand_in
from fedbotorch.simulation import SimulationResult, simulate
from fedbotorch.simulation.evaluation import Objective
from fedbotorch.simulation.run import Progress
from fedbotorch.space import SearchSpace

# Where each method starts in its own way, the score begins after this many trials.
UNSCORED = 5


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A loss for each of `sites` sites to minimise.

    Attributes:
        initial: The initial trials of every method, or None for each its own.
    """

    space: SearchSpace
    objective: Objective
    sites: int
    initial: int | None = None
    trials: int

    @property
    def unscored(self) -> int:
        """The first trials, which a score leaves out."""
        return self.initial or UNSCORED


class Run(NamedTuple):
    """The lowest loss after each trial, averaged over sites, and the ε spent."""

    losses: list[float]
    epsilon: float


class Contender(Protocol):
    @property
    def label(self) -> str: ...

    def run(self, problem: Problem, seed: int) -> Run: ...


@dataclass(frozen=True)
class Entry:
    """One of this library's methods.

    Attributes:
        noise_only: The control. No site sends anything, so every broadcast is noise.
        secure: With the noise of a secure sum.
    """

    label: str
    method: str | Method
    privacy: Privacy | None = None
    noise_only: bool = False
    secure: bool = False

    def run(self, problem: Problem, seed: int, progress: Progress | None = None) -> Run:
        result = self.simulate(problem, seed, progress)
        return Run(result.best_values.mean(0).tolist(), result.epsilon)

    def simulate(
        self,
        problem: Problem,
        seed: int,
        progress: Progress | None = None,
        *,
        steps: int | None = None,
    ) -> SimulationResult:
        with warnings.catch_warnings():
            # The paper's δ is large, and a simulation protects no one in any case.
            warnings.simplefilter("ignore", PrivacyWarning)
            federation = Federation(
                problem.space,
                problem.sites,
                problem.trials,
                initial=problem.initial,
                privacy=self.privacy,
                method=self.method,
                seed=seed,
                steps=steps,
                secure=stand_in(problem.sites) if self.secure else None,
            )
        missed = range(len(federation.schedule) if self.noise_only else 0)
        absent = dict.fromkeys(federation.sites, missed)
        return simulate(
            federation, problem.objective, seed=seed, progress=progress, absent=absent
        )


class Estimate(NamedTuple):
    """A mean over seeds and its standard error, which is NaN for one seed."""

    mean: float
    error: float

    @classmethod
    def of(cls, samples: Tensor) -> "Estimate":
        spread = samples.std().item() if len(samples) > 1 else math.nan
        return cls(samples.mean().item(), spread / math.sqrt(len(samples)))


@dataclass(frozen=True)
class Curves:
    """A contender's results.

    Attributes:
        losses: The lowest loss so far, averaged over sites, `seeds x rounds + 1`.
            Round 0 is the last trial that is not scored.
    """

    label: str
    epsilon: float
    losses: Tensor

    @classmethod
    def of(cls, label: str, runs: Sequence[Run], unscored: int) -> "Curves":
        losses = torch.tensor([run.losses for run in runs], dtype=torch.float64)
        return cls(label, max(run.epsilon for run in runs), losses[:, unscored - 1 :])

    @cached_property
    def by_round(self) -> list[Estimate]:
        return [Estimate.of(samples) for samples in self.losses.T]

    @property
    def score(self) -> Estimate:
        """The mean from round 1 on."""
        return Estimate.of(self.losses[:, 1:].mean(-1))

    def change_from(self, baseline: "Curves", *, first: int = 1) -> Estimate:
        """The relative change in the mean loss from round `first` on.

        It pairs the seeds that both have, since a seed's luck is common to them.
        """
        seeds = min(len(self.losses), len(baseline.losses))
        own, base = (each.losses[:seeds, first:].mean(-1) for each in (self, baseline))
        return Estimate.of((own - base) / base.mean())


def compare(
    problem: Callable[[int], Problem],
    contenders: Sequence[tuple[Contender, int]],
    *,
    workers: int = 1,
    progress: Progress | None = None,
) -> list[Curves]:
    """Run each (contender, count) on `problem(seed)` for `count` seeds from 0."""
    unscored = problem(0).unscored
    jobs = [(each, seed) for each, seeds in contenders for seed in range(seeds)]
    runs = []
    for run in in_workers(partial(_run, problem), jobs, workers):
        runs.append(run)
        if progress:
            progress(len(runs), len(jobs))
    in_order = iter(runs)
    return [
        Curves.of(each.label, [next(in_order) for _ in range(seeds)], unscored)
        for each, seeds in contenders
    ]


def use_one_thread() -> None:
    """The tensors here are small, so further threads only wait for each other."""
    torch.set_num_threads(1)


_Job = tuple[Contender, int]
In = TypeVar("In")
Out = TypeVar("Out")


def _run(problem: Callable[[int], Problem], job: _Job) -> Run:
    contender, seed = job
    return contender.run(problem(seed), seed)


def in_workers(
    run: Callable[[In], Out], jobs: Sequence[In], workers: int
) -> Iterator[Out]:
    if workers == 1:
        use_one_thread()
        yield from map(run, jobs)
        return
    # A forked torch can deadlock in its thread pool.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, use_one_thread) as pool:
        yield from pool.map(run, jobs)
