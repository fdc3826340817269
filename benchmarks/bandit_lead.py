"""Elimination's regret against how many rungs the leader runs ahead.

python benchmarks/bandit_lead.py
"""

import networkx as nx
import numpy as np
import torch

from fedbotorch import bandits
from fedbotorch.bandits import elimination
from fedbotorch.bandits.instances import instance
from fedbotorch.bandits.result import with_error

RANGES = [(0.2, 0.8), (0.4, 0.6), (0.8, 0.95), (0.05, 0.3)]


def random_regret(number: int) -> torch.Tensor:
    """Return each run's regret on one of twelve kinds of instance."""
    rng = np.random.default_rng(number)
    sites, arms = rng.choice([2, 4, 6]), rng.choice([3, 6, 12])
    means = rng.uniform(*RANGES[number % 4], arms) + rng.normal(0, 0.05, (sites, arms))
    result = bandits.simulate(
        means.clip(0, 1),
        nx.path_graph(sites),
        epsilon=[None, 1.0, 0.3][number % 3],
        runs=10,
        seed=number,
    )
    return result.curve[:, -1]


def main() -> None:
    torch.set_num_threads(1)
    print("| rungs ahead | triangle | ring | 12 random instances, geometric mean |")
    print("|---|---|---|---|")
    for lead in (0, 2, 4, 6, 8):
        elimination.LEAD = lead
        regrets = [
            bandits.simulate(*instance(name), epsilon=1.0, runs=20).curve[:, -1]
            for name in ("triangle", "ring")
        ]
        regrets.append(
            torch.stack([*map(random_regret, range(12))]).log().mean(0).exp()
        )
        print(f"| {lead} | {' | '.join(map(with_error, regrets))} |", flush=True)


if __name__ == "__main__":
    main()
