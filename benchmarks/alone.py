"""`alone` against a stock BoTorch LogEI loop on Branin and Hartmann-6, at 60 trials.

python benchmarks/alone.py
"""

import argparse
from functools import partial

import functions
import torch
from botorch.test_functions import Branin, Hartmann, SyntheticTestFunction

from fedbotorch.bench.comparison import Entry, Problem, compare
from fedbotorch.bench.peers import PEERS


def regret(function: SyntheticTestFunction, site: str, params: dict) -> float:
    low, high = function.bounds
    x = low + (high - low) * low.new_tensor(list(params.values()))
    return function(x).item() - function.optimal_value


def problem(function: SyntheticTestFunction, seed: int) -> Problem:
    space, objective = functions.unit_space(function.dim), partial(regret, function)
    return Problem(space=space, objective=objective, sites=1, initial=10, trials=60)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    contenders = [(Entry("alone", "alone"), seeds), (PEERS["botorch"], seeds)]
    print("| function | tuner | mean regret | at 60 | median at 60 |")
    print("|---|---|---|---|---|")
    for function in (Branin(), Hartmann(6)):
        for curves in compare(partial(problem, function), contenders):
            estimates = (curves.score, curves.by_round[-1])
            cells = [f"{mean:.2g} ± {error:.1g}" for mean, error in estimates]
            cells.append(f"{curves.losses[:, -1].quantile(0.5):.1g}")
            name = type(function).__name__
            print(f"| {name} | {curves.label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
