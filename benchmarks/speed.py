"""Time and regret of a suggestion, against a stock BoTorch loop, on one thread.

python benchmarks/speed.py --problem branin
"""

import argparse
import warnings

import functions
import torch
from threadpoolctl import threadpool_limits
from timing import INITIAL, METHODS, SPACE, ours, row, stock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", choices=["branin", "hills"], default="branin")
    parser.add_argument("--sites", type=int, default=200)
    parser.add_argument("--stock-sites", type=int, default=16)
    options = parser.parse_args()
    objective = getattr(functions, options.problem)
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")  # The stock loop warns of restarts and jitter.

    # Imports and first calls are paid here, on both sides.
    _, warm = ours("fts-de", objective, options.sites, INITIAL + 2)
    start = SPACE.encode([trial.params for trial in warm.trials["0"][:INITIAL]])
    stock(objective, "0", start, INITIAL + 2)

    runs = {m: ours(m, objective, options.sites) for m in METHODS}
    # The stock loop starts from the same Latin hypercubes as `alone`.
    shared_start = list(runs["alone"][1].trials.items())[: options.stock_sites]
    stock_runs = [
        stock(objective, site, SPACE.encode([t.params for t in trials[:INITIAL]]))
        for site, trials in shared_start
    ]
    baseline = sum(seconds for seconds, _ in stock_runs) / len(stock_runs)
    print("| method | sites | ms | times as fast | mean regret | at 30 | at 70 |")
    print("|---|---|---|---|---|---|---|")
    print(row("stock", baseline, baseline, torch.stack([r for _, r in stock_runs])))
    for method, (seconds, result) in runs.items():
        print(row(method, seconds, baseline, result.best_values))
        print(row(method, seconds, baseline, result.best_values[: options.stock_sites]))


if __name__ == "__main__":
    main()
