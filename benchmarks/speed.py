"""Time and regret of a suggestion, against a stock BoTorch loop, on one thread.

python benchmarks/speed.py [--methods ballots,alone] [--device cuda]

A simulation of all the sites takes turns with the stock loop at one site, so that both
meet the same load. The stock loop always runs on the CPU.
"""

import argparse
import time
import warnings
from collections import defaultdict

import torch
from threadpoolctl import threadpool_limits
from timing import (
    INITIAL,
    PROBLEMS,
    federation_of,
    initial_points,
    joined,
    ours,
    row,
    stock,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", choices=PROBLEMS, default="branin")
    parser.add_argument("--methods", default="ballots")
    parser.add_argument("--sites", type=int, default=200)
    parser.add_argument("--stock-sites", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    (dim, objective), methods = PROBLEMS[options.problem], options.methods.split(",")
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")  # The stock loop warns of restarts and jitter.
    # The process's CPU time would leave out a GPU's work.
    clock = time.process_time if options.device == "cpu" else time.perf_counter

    # Imports and first calls are paid here, on both sides.
    for method in methods:
        warm = federation_of(method, dim, options.sites, INITIAL + 2)
        ours(warm, objective, options.device)
    stock(objective, "0", initial_points(dim, "0"), INITIAL + 2)

    stock_runs, runs = [], defaultdict(list)
    for site in map(str, range(options.stock_sites)):
        start = initial_points(dim, site)
        stock_runs.append(stock(objective, site, start, clock=clock))
        for method in methods:
            federation = federation_of(method, dim, options.sites)
            runs[method].append(ours(federation, objective, options.device, clock))
    baseline, regret = joined(stock_runs)
    print("| method | sites | ms | times as fast | mean regret | at 30 | at 70 |")
    print("|---|---|---|---|---|---|---|")
    print(row("stock", baseline, baseline, regret))
    for method, each in runs.items():
        # The repeats differ only in their time.
        seconds, regret = joined(each).seconds, each[0].regret
        print(row(method, seconds, baseline, regret))
        print(row(method, seconds, baseline, regret[: options.stock_sites]))


if __name__ == "__main__":
    main()
