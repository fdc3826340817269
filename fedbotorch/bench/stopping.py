"""Tuning by cost, on tables that have a score after each step of training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fedbotorch import checks as check
from fedbotorch.bench.comparison import Contender, Entry, Problem, Run
from fedbotorch.bench.lineup import lineup
from fedbotorch.bench.problems.tables import NO_RESULT, Table
from fedbotorch.simulation import SimulationResult

# The score begins after this many full trainings.
UNSCORED = 2
_STOPS = "+stop"
PRUNERS = ("optuna-halving", "optuna-hyperband")


@dataclass(frozen=True, kw_only=True)
class CurveProblem(Problem):
    """`trials` counts full trainings, and `objective` gives the end of `curve`."""

    curve: Callable[[str, dict[str, Any]], Sequence[float]]
    steps: int

    @property
    def unscored(self) -> int:
        return UNSCORED

    def by_steps(self, site: str, params: dict[str, Any]) -> Iterator[float]:
        yield from self.curve(site, params)


def problem_on(table: Table, seed: int, *, trials: int, sites: int) -> CurveProblem:
    plain = table.problem(seed, trials=trials, sites=sites)
    curve = partial(table.curve, table.rows(seed, sites))
    return CurveProblem(**vars(plain), curve=curve, steps=table.curves.shape[-1])


@dataclass(frozen=True)
class Stopping:
    """One of this library's methods, with early stopping."""

    entry: Entry

    @property
    def label(self) -> str:
        return self.entry.label + _STOPS

    def run(self, problem: Any, seed: int) -> Run:
        result = self.entry.simulate(
            replace(problem, objective=problem.by_steps), seed, steps=problem.steps
        )
        return by_cost(result)


def by_cost(result: SimulationResult) -> Run:
    """The sites' mean regret at each cost in whole trainings."""
    bests = result.best_values_at(range(1, result.federation.trials + 1))
    return Run(bests.nan_to_num(NO_RESULT).mean(0).tolist(), result.epsilon)


def contenders(names: Sequence[str], epsilons: Sequence[float]) -> list[Contender]:
    """As `lineup`, with "NAME+stop" for early stopping, and Optuna's pruners."""
    found: list[Contender] = []
    for name in names:
        if name in PRUNERS:
            check.extra("optuna", "optuna", name)
            from fedbotorch.bench.pruners import Pruned

            found.append(Pruned(name))
            continue
        for each in lineup([name.removesuffix(_STOPS)], epsilons):
            if not isinstance(each, Entry):
                check.refuse(
                    "each of --methods", f"this library's, or in {PRUNERS}", name
                )
            found.append(Stopping(each) if name.endswith(_STOPS) else each)
    return found
