"""Where the shared GP beats ballots, by sites and ε. `fedbotorch budget` rests on this.

python benchmarks/crossover.py TABLE.npz... --seeds 4

Every site takes part in every round, but only the first 24 go on to trial 30 and are
scored. A table has at most 60 tasks, so a larger federation repeats them, with other
settings. A cell is the score relative to tuning alone on the same sites and seeds: the
geometric mean over the tables, and its standard error.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

import fedbotorch as fb
from fedbotorch.bench.problems.tables import Table
from fedbotorch.planning.runs import UNSCORED, use_one_thread
from fedbotorch.privacy.guarantee import DELTA

METHODS, TRIALS, SCORED = ("ballots", "shared-gp"), 30, 24


def scores(
    table: Table, method: str, sites: int, epsilon: float, seed: int
) -> np.ndarray:
    """Return the score of each of the first sites."""
    problem = table.problem(seed, trials=TRIALS, sites=sites)
    privacy = fb.Privacy(epsilon=epsilon, delta=DELTA)
    federation = fb.Federation(
        table.space, sites, TRIALS, privacy=privacy, method=method, seed=seed
    )
    last_round = max(federation.schedule, default=TRIALS)
    result = fb.simulate(
        federation,
        lambda site, params: problem.objective(str(int(site) % problem.sites), params),
        seed=seed,
        trials=dict.fromkeys(federation.sites[SCORED:], last_round),
    )
    return result.best_values[:SCORED, UNSCORED:].mean(-1).numpy()


def ratio(own: np.ndarray, base: np.ndarray) -> str:
    """Format the geometric mean over tables of a ratio of `tables x seeds` scores."""
    relative = [each / each.mean(1, keepdims=True) for each in (own, base)]
    variances = (relative[0] - relative[1]).var(1, ddof=1) / own.shape[1]
    mean = np.exp(np.log(own.mean(1) / base.mean(1)).mean())
    return f"{mean:.2f} ± {mean * variances.sum() ** 0.5 / len(own):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--sites", type=int, nargs="+", default=[12, 50, 200, 1000])
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1.0, 3.0])
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    use_one_thread()
    tables = [Table.load(path) for path in options.tables]
    runs = list(itertools.product(tables, range(options.seeds)))
    alone = np.stack([scores(table, "alone", SCORED, 1, seed) for table, seed in runs])
    print(f"| ε | sites | {' | '.join(METHODS)} | {METHODS[1]} / {METHODS[0]} |")
    for epsilon, sites in itertools.product(options.epsilon, options.sites):
        found = defaultdict(list)
        for (table, seed), method in itertools.product(runs, METHODS):
            found[method].append(scores(table, method, sites, epsilon, seed).mean())
        base, first, second = (
            np.reshape(each, (len(tables), -1))
            for each in (alone[:, :sites].mean(1), *found.values())
        )
        cells = ratio(first, base), ratio(second, base), ratio(second, first)
        print(f"| {epsilon:g} | {sites:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
