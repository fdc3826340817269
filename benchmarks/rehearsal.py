"""Prints each table's correlation between sites, and what `rehearse` predicts for it.

python benchmarks/rehearsal.py DIR
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

import fedbotorch as fb
from fedbotorch.bench.comparison import MEANINGS
from fedbotorch.bench.problems.tables import load_tables
from fedbotorch.planning.rehearsal import RELATIONS, rehearse


def correlation(regrets: np.ndarray) -> float:
    """Return the mean rank correlation between two sites."""
    matrix = np.corrcoef(rankdata(regrets[regrets.std(1) > 0], axis=1))
    return matrix[np.triu_indices(len(matrix), 1)].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", default="shared-gp")
    parser.add_argument("--sites", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--neighbours", choices=MEANINGS, default="replace")
    options = parser.parse_args()
    privacy = fb.Privacy(epsilon=3.0, delta=1e-5, neighbours=options.neighbours)
    print(f"ε = 3 is {MEANINGS[options.neighbours]}.")
    print(f"| table | correlation | {' | '.join(RELATIONS)} |")
    for name, table in load_tables(options.folder).items():
        regrets = table.curves[..., -1]
        sites = min(options.sites, len(regrets))
        federation = fb.Federation(
            table.space, sites, 30, privacy=privacy, method=options.method
        )
        gains = rehearse(federation, options.seeds).values()
        cells = " | ".join(f"{1 - gain:.2f} ± {error:.2f}" for gain, error in gains)
        print(f"| `{name}` | {correlation(regrets):.2f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
