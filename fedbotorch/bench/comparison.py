"""Runs several tuners on one problem over seeds, and compares their losses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

import fedbotorch as fb
from fedbotorch.estimate import Estimate
from fedbotorch.planning import runs
from fedbotorch.secure.terms import stand_in
from fedbotorch.simulation.run import Progress

# What a comparison's ε stands for, by the `neighbours` of its `Privacy`.
MEANINGS = {
    "replace": "for replacing a site's data",
    "zero": "only for zeroing a site's updates",
}


def caption(neighbours: str, labels: Iterable[str]) -> str:
    """Say what each ε of a comparison stands for. That of ballots has one meaning."""
    has_ballots = any(label.startswith("ballots") for label in labels)
    is_mixed = has_ballots and neighbours != "replace"
    exception = f", but that of ballots is {MEANINGS['replace']}" if is_mixed else ""
    return f"Each ε is {MEANINGS[neighbours]}{exception}."


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A loss for each of `sites` sites to minimise.

    Attributes:
        initial: The number of initial trials. With None, each method takes its own.
        steps: The length of a full training. With it, `trials` counts full trainings,
            and `curve` yields the loss after each step.
    """

    space: fb.SearchSpace
    objective: Callable[[str, dict[str, Any]], float]
    sites: int
    initial: int | None = None
    trials: int
    steps: int | None = None
    curve: Callable[[str, dict[str, Any]], Iterator[float]] | None = None

    @property
    def unscored(self) -> int:
        """The number of first trials that a score leaves out."""
        return runs.UNSCORED_COST if self.steps else self.initial or runs.UNSCORED

    def rest_of_curve(
        self, site: str, params: dict[str, Any], trial: fb.RunningTrial
    ) -> Iterator[float]:
        """Yield the losses after the steps that a resumed trial has still to run."""
        assert self.curve is not None
        return islice(self.curve(site, params), trial.step, None)


class Run(NamedTuple):
    """The lowest loss after each trial, averaged over sites, and the ε spent."""

    losses: list[float]
    epsilon: float


class Contender(Protocol):
    """A tuner that can take part in a comparison."""

    @property
    def label(self) -> str: ...

    def run(self, problem: Problem, seed: int) -> Run: ...


@dataclass(frozen=True)
class Entry:
    """A contender that uses one of this library's methods.

    Attributes:
        noise_only: Whether no site sends anything, so that every broadcast is noise.
        secure: Whether the broadcasts have the noise of a secure sum.
        stops: Whether trials are stopped early. The problem must have `steps`.
        resumes: Whether those trials are paused instead, and can resume.
    """

    label: str
    method: str | fb.Sharing
    privacy: fb.Privacy | None = None
    noise_only: bool = False
    secure: bool = False
    stops: bool = False
    resumes: bool = False

    def run(self, problem: Problem, seed: int) -> Run:
        result = self.simulate(problem, seed)
        if self.stops:
            return Run(runs.regret_by_cost(result), result.epsilon)
        return Run(result.best_values.mean(0).tolist(), result.epsilon)

    def simulate(self, problem: Problem, seed: int) -> fb.SimulationResult:
        federation = runs.quiet_federation(
            problem.space,
            problem.sites,
            problem.trials,
            initial=problem.initial,
            privacy=self.privacy,
            method=self.method,
            seed=seed,
            steps=problem.steps if self.stops else None,
            secure=stand_in(problem.sites) if self.secure else None,
        )
        objective: Callable[..., Any] = problem.objective
        if self.stops and problem.curve:
            objective = problem.rest_of_curve if self.resumes else problem.curve
        missed = range(len(federation.schedule) if self.noise_only else 0)
        absent = dict.fromkeys(federation.sites, missed)
        return fb.simulate(
            federation,
            objective,
            seed=seed,
            absent=absent,
            resume=self.resumes,
        )


@dataclass(frozen=True)
class Curves:
    """A contender's results over all its seeds.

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
        """The mean loss from round 1 on."""
        return Estimate.of(self.losses[:, 1:].mean(-1))

    def change_from(self, baseline: "Curves", *, first: int = 1) -> Estimate:
        """Return the relative change in the mean loss from round `first` on.

        Runs are paired by seed, which removes the variance that they have in common.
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
    jobs = [(partial(_run, each, problem), seeds) for each, seeds in contenders]
    results = zip(contenders, runs.over_seeds(jobs, workers, progress), strict=True)
    return [Curves.of(each.label, own, unscored) for (each, _), own in results]


def _run(contender: Contender, problem: Callable[[int], Problem], seed: int) -> Run:
    return contender.run(problem(seed), seed)
