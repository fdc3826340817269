"""What a site with its own BoTorch model gains from the federation's broadcasts.

python benchmarks/own_model.py TABLE.npz ...

For each seed, 30 sites run the shared GP at ε = 3 for zeroed updates. One of them
then tunes again with each optimizer, once alone and once with the broadcasts.
"""

import argparse
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from botorch.acquisition import UpperConfidenceBound, qLogNoisyExpectedImprovement
from botorch.models import SingleTaskGP

import fedbotorch as fb
from fedbotorch.bench.comparison import Curves, Entry, Problem, Run
from fedbotorch.bench.problems.tables import Table

TRIALS = 12
ACQUISITIONS = {
    "qLogNEI": qLogNoisyExpectedImprovement,
    "UCB": partial(UpperConfidenceBound, beta=2.0),
}


def without_mean(X: torch.Tensor, Y: torch.Tensor, prior: Any) -> SingleTaskGP:
    return SingleTaskGP(X, Y)


def tune(
    problem: Problem, others: fb.SimulationResult, optimizer: fb.Optimizer, shares: bool
) -> Run:
    tuner = fb.Tuner(others.federation, "0", optimizer=optimizer)
    for broadcast in others.broadcasts if shares else ():
        until = others.federation.schedule[broadcast.round]
        tuner.optimize(partial(problem.objective, "0"), until=until)
        tuner.receive(broadcast)
    tuner.optimize(partial(problem.objective, "0"))
    losses = torch.tensor([trial.value for trial in tuner.trials])
    return Run(losses.cummin(0).values.tolist(), others.epsilon)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=12)
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # BoTorch warns of restarts and jitter.
    privacy = fb.Privacy(epsilon=3, delta=1e-5, neighbours="zero")
    private = Entry("", "shared-gp", privacy)
    models = {"alone": SingleTaskGP, "mean": SingleTaskGP, "no mean": without_mean}
    runs = defaultdict(list)
    for table in map(Table.load, options.tables):
        for seed in range(options.seeds):
            problem = table.problem(seed, trials=TRIALS)
            others = private.simulate(problem, seed)
            for name, acquisition in ACQUISITIONS.items():
                for use, model in models.items():
                    optimizer = fb.BoTorchOptimizer(
                        model=model, acquisition=acquisition
                    )
                    runs[name, use].append(
                        tune(problem, others, optimizer, use != "alone")
                    )
    print("| acquisition | prior as mean and bonus | bonus only |\n|---|---|---|")
    for name in ACQUISITIONS:
        alone, *shared = (Curves.of(use, runs[name, use], 3) for use in models)
        changes = (each.change_from(alone) for each in shared)
        print(f"| {name} |", *(f"{1 + c:.2f} ± {error:.2f} |" for c, error in changes))


if __name__ == "__main__":
    main()
