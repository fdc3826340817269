"""Elimination's rules against those of version 1, which earlier campaigns follow.

python benchmarks/bandit_rules.py [named] [unseen]

No constant of either version was chosen on the `unseen` instances.
"""

import math
from typing import Any
from unittest import mock

import networkx as nx
import numpy as np
import torch
from parts import run_parts

from fedbotorch import bandits
from fedbotorch.bandits import elimination_run
from fedbotorch.bandits.elimination import Elimination, Stage
from fedbotorch.bandits.instances import GRAPHS, instance
from fedbotorch.bandits.migrations import EliminationV1
from fedbotorch.bandits.result import with_error

RULES = {"version 1": EliminationV1, "version 2": Elimination}
RANGES = [(0.1, 0.9), (0.3, 0.7), (0.45, 0.55), (0.7, 0.98), (0.02, 0.2)]


def simulate(
    rules: type[Elimination], *problem: Any, **options: Any
) -> tuple[bandits.BanditResult, list[float]]:
    """Return the result, and in each run the step at which one arm was left."""
    ends = []

    class Run(elimination_run._Run):
        def __init__(self, *args: Any) -> None:
            super().__init__(*args)
            ends.append(math.inf)

        def _enter(self, agent: int, stage: Stage) -> None:
            super()._enter(agent, stage)
            if stage.is_final:
                ends[-1] = min(ends[-1], self.now)

    with mock.patch.multiple(elimination_run, Elimination=rules, _Run=Run):
        return bandits.simulate(*problem, **options), ends


def named(runs: int = 100) -> None:
    cases = {label: (rules, None) for label, rules in RULES.items()}
    cases["version 2, lead 30"] = Elimination, 30
    for name in ("triangle", "ring"):
        for label, (rules, lead) in cases.items():
            options = {"epsilon": 1.0, "runs": runs, "lead": lead}
            result, ends = simulate(rules, *instance(name), **options)
            print(
                f"{name}, ε = 1, {label}: regret {with_error(result.curve[:, -1])}, "
                f"{result.found:.0%} right; one arm is left in "
                f"{np.isfinite(ends).mean():.0%} of the runs, at a median step of "
                f"{np.median(ends):,.0f}",
                flush=True,
            )


def random_instance(number: int) -> tuple[np.ndarray, nx.Graph, int]:
    """Return the means, the graph and the horizon of one instance."""
    rng = np.random.default_rng([1, number])
    sites, arms = int(rng.choice([2, 3, 6, 12, 25])), rng.choice([2, 4, 8, 16])
    means = rng.uniform(*RANGES[number % 5], arms) + rng.normal(0, 0.1, (sites, arms))
    graph = GRAPHS[rng.choice(list(GRAPHS))](sites)
    return means.clip(0, 1), graph, int(rng.choice([5_000, 30_000, 100_000]))


def unseen(instances: int = 20, runs: int = 10) -> None:
    for group, epsilon in enumerate([None, 1.0, 0.2]):
        logs = torch.zeros(len(RULES), instances, runs, dtype=torch.float64)
        found = torch.zeros(len(RULES), instances)
        for row in range(instances):
            means, graph, horizon = random_instance(seed := group * instances + row)
            options = {"epsilon": epsilon, "horizon": horizon, "runs": runs}
            for index, rules in enumerate(RULES.values()):
                result, _ = simulate(rules, means, graph, seed=seed, **options)
                logs[index, row] = result.curve[:, -1].log()
                found[index, row] = result.found
        print(f"{instances} instances, ε = {epsilon}, geometric mean of the regret")
        for label, each, right in zip(RULES, logs, found.mean(1), strict=True):
            print(f"  {label}: {with_error(each.mean(0).exp())}, {right:.0%} right")
        before, after = logs.exp().mean(-1)
        ratios = " ".join(f"{ratio:.2f}" for ratio in (after / before).sort().values)
        print(f"  each instance's ratio of mean regrets: {ratios}", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, named, unseen)
