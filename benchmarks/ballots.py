"""The score of ballots on look-up tables and on continuous functions.

python benchmarks/ballots.py DIR [--cases "12 sites,4 sites"] [--seeds 24]

A score is the mean regret over sites and over trials 6 to 30. On the eight tables it is
relative to a fixed figure for tuning alone, and elsewhere to the method "alone".
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import functions
import numpy as np
import torch

import fedbotorch as fb
from fedbotorch.bench.comparison import Entry, Problem
from fedbotorch.bench.problems.tables import Table
from fedbotorch.estimate import Estimate
from fedbotorch.planning.runs import UNSCORED, use_one_thread

ALONE = {
    "har_mlp": 0.1173,
    "landmine": 0.2256,
    "svm": 0.0663,
    "lcbench_surrogate": 0.1531,
    "uci_mlp_layout": 0.1397,
    "rbv2_xgboost_surrogate": 0.1821,
    "taskset_adam8p": 0.2925,
    "xgboost_mnist_sizes": 0.0375,
}
CONTINUOUS = {
    "branin": (2, functions.branin),
    "hills": (2, functions.hills),
    "hartmann 6": (6, partial(functions.hartmann, dim=6)),
    "hartmann 3 of 12": (12, functions.hartmann),
}
TRIALS = 30
# The constants were chosen on lower seeds.
FIRST_SEED = 2000

Scores = dict[str, torch.Tensor]
"""For each problem, the relative score on each seed."""


@dataclass(frozen=True, kw_only=True)
class Listener(fb.Ballots):
    """Follows another run's ballots in place of its own federation's."""

    others: fb.SimulationResult

    def prior(self, campaign: Any, broadcasts: Any) -> Any:
        return fb.Ballots().prior(
            self.others.federation.context, self.others.broadcasts
        )


@cache
def table(folder: Path, name: str) -> Table:
    return Table.load(folder / f"{name}.npz")


def score(
    problem: Problem, seed: int, method: Any, epsilon: float = 3, liars: int = 0
) -> float:
    """Return the honest sites' score. The first `liars` sites prefer their worst."""

    def objective(site: str, params: dict[str, Any]) -> float:
        return problem.objective(site, params) * (-1 if int(site) < liars else 1)

    entry = Entry("", method, fb.Privacy(epsilon=epsilon, delta=1e-5))
    result = entry.simulate(replace(problem, objective=objective), seed)
    return result.best_values[liars:, UNSCORED:].mean().item()


def on_tables(folder: Path, seeds: range, sites: int = 12, **how: Any) -> Scores:
    def scores(name: str) -> torch.Tensor:
        make = partial(table(folder, name).problem, trials=TRIALS, sites=sites)
        return torch.tensor(
            [score(make(n), n, **{"method": "ballots"} | how) for n in seeds]
        )

    return {name: scores(name) / fixed for name, fixed in ALONE.items()}


def against_alone(
    make: Callable[[int], Problem],
    seeds: range,
    method: Callable[[int], Any] = lambda seed: "ballots",
) -> torch.Tensor:
    own = torch.tensor([score(make(n), n, method(n)) for n in seeds])
    alone = torch.tensor([score(make(n), n, "alone") for n in seeds])
    # Pairing by seed removes the variance that the two have in common.
    return 1 + (own - alone) / alone.mean()


def on_other_tables(folder: Path, seeds: range) -> Scores:
    return {
        name: against_alone(
            partial(table(folder, name).problem, trials=TRIALS, sites=12), seeds
        )
        for name in ("adaboost", "arlbench_dqn")
    }


def on_unrelated(folder: Path, seeds: range) -> Scores:
    make = partial(table(folder, "unrelated").problem, trials=TRIALS, sites=12)
    scores = torch.tensor([score(make(n), n, "ballots") for n in seeds])
    return {"unrelated": scores / 0.1594}


def on_functions(folder: Path, seeds: range) -> Scores:
    def scores(dim: int, objective: functions.Objective) -> torch.Tensor:
        space = functions.unit_space(dim)
        problem = Problem(space=space, objective=objective, sites=12, trials=TRIALS)
        return against_alone(lambda seed: problem, seeds)

    return {name: scores(*each) for name, each in CONTINUOUS.items()}


def as_opposite(folder: Path, seeds: range) -> Scores:
    """Score sites that hear 12 ballots on a table, but have its mirror image."""

    def scores(name: str) -> torch.Tensor:
        data = np.load(folder / f"{name}.npz")
        usual, mirrored = (Table(X, data["Y"]) for X in (data["X"], 1 - data["X"]))
        voters = Entry("", "ballots", fb.Privacy(epsilon=3))

        def listener(seed: int) -> Listener:
            problem = usual.problem(seed, trials=3, sites=12)
            return Listener(others=voters.simulate(problem, seed))

        make = partial(mirrored.problem, trials=TRIALS, sites=12)
        return against_alone(make, seeds, listener)

    return {name: scores(name) for name in ("har_mlp", "lcbench_surrogate")}


CASES: dict[str, Callable[[Path, range], Scores]] = {
    "12 sites": on_tables,
    "4 sites": partial(on_tables, sites=4),
    "30 sites": partial(on_tables, sites=30),
    "epsilon 1": partial(on_tables, epsilon=1),
    "2 liars": partial(on_tables, liars=2),
    # At this ε a vote says nothing, so what remains is the local model's gain.
    "random votes": partial(on_tables, epsilon=1e-9),
    "shared-gp": partial(on_tables, method="shared-gp"),
    "unrelated": on_unrelated,
    "opposite": as_opposite,
    "other tables": on_other_tables,
    "continuous": on_functions,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    use_one_thread()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for case in options.cases.split(","):
        found = CASES[case](options.folder, seeds)
        scores = torch.stack(list(found.values()))
        means = scores.mean(1, keepdim=True)
        found["geometric mean"] = means.log().mean().exp() * (scores / means).mean(0)
        cells = {name: Estimate.of(each) for name, each in found.items()}
        listed = (f"{name} {e.mean:.3f} ± {e.error:.3f}" for name, e in cells.items())
        print(f"{case}:", ", ".join(listed), flush=True)


if __name__ == "__main__":
    main()
