"""One site with a limit, or two objectives, against stock BoTorch on its test problems.

python benchmarks/outputs.py
"""

import argparse
import time
import warnings

import torch
from botorch import test_functions
from botorch.acquisition import AcquisitionFunction
from botorch.acquisition.analytic import (
    LogConstrainedExpectedImprovement,
    LogProbabilityOfFeasibility,
)
from botorch.acquisition.multi_objective.logei import (
    qLogNoisyExpectedHypervolumeImprovement,
)
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.test_functions.base import BaseTestProblem
from botorch.test_functions.synthetic import ConstrainedGramacy, ConstrainedHartmann
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning
from botorch.utils.transforms import unnormalize
from functions import unit_space
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

import fedbotorch as fb
from fedbotorch.estimate import Estimate

INITIAL, TRIALS = 6, 30


class Limited:
    """Outputs are the negated loss, and then slacks that must not be negative."""

    def __init__(self, function: BaseTestProblem) -> None:
        self.function = function
        slacks = [f"slack{n}" for n in range(function.num_constraints)]
        self.names = ["value", *slacks]
        self.terms = {
            "direction": "maximize",
            "limits": dict.fromkeys(slacks, (0, None)),
        }
        points = torch.quasirandom.SobolEngine(function.dim).draw(1024).double()
        self.worst = self.outputs(points)[:, 0].min().item()

    def outputs(self, X: Tensor) -> Tensor:
        X = unnormalize(X, self.function.bounds)
        return torch.cat(
            [-self.function(X)[:, None], self.function.evaluate_slack(X)], -1
        )

    def regret(self, Y: Tensor) -> float:
        scores = Y[(Y[:, 1:] >= 0).all(-1), 0].tolist()
        return -self.function.optimal_value - max(scores, default=self.worst)

    def acquisition(
        self, model: SingleTaskGP, X: Tensor, Y: Tensor
    ) -> AcquisitionFunction:
        limits = dict.fromkeys(range(1, Y.shape[-1]), (0.0, None))
        if not len(scores := Y[(Y[:, 1:] >= 0).all(-1), 0]):
            return LogProbabilityOfFeasibility(model, limits)
        return LogConstrainedExpectedImprovement(model, scores.max(), 0, limits)


class TwoObjectives:
    """Only stock BoTorch is told the reference point that the score uses."""

    def __init__(self, function: BaseTestProblem) -> None:
        self.function, self.names = function, ["first", "second"]
        self.terms = {"direction": dict.fromkeys(self.names, "maximize")}

    def outputs(self, X: Tensor) -> Tensor:
        return -self.function(unnormalize(X, self.function.bounds))

    def regret(self, Y: Tensor) -> float:
        volume = DominatedPartitioning(
            -self.function.ref_point, Y
        ).compute_hypervolume()
        return 1 - volume.item() / self.function.max_hv

    def acquisition(
        self, model: SingleTaskGP, X: Tensor, Y: Tensor
    ) -> AcquisitionFunction:
        return qLogNoisyExpectedHypervolumeImprovement(
            model, -self.function.ref_point, X, prune_baseline=True
        )


Task = Limited | TwoObjectives
TASKS = [
    Limited(ConstrainedGramacy()),
    Limited(ConstrainedHartmann(6)),
    TwoObjectives(test_functions.BraninCurrin()),
    TwoObjectives(test_functions.DTLZ2(4)),
]


def ours(task: Task, seed: int) -> Tensor:
    space = unit_space(task.function.dim)
    terms = {"initial": INITIAL, "method": "alone", "seed": seed, **task.terms}
    tuner = fb.Tuner(fb.Federation(space, 1, TRIALS, privacy=None, **terms), "0")
    tuner.optimize(
        lambda p: dict(zip(task.names, task.outputs(space.encode([p]))[0], strict=True))
    )
    return space.encode([trial.params for trial in tuner.trials])


def stock(task: Task, seed: int, X: Tensor) -> Tensor:
    torch.manual_seed(seed)
    while len(X) < TRIALS:
        model = SingleTaskGP(X, Y := task.outputs(X))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        point, _ = optimize_acqf(
            task.acquisition(model, X, Y),
            unit_space(X.shape[-1]).bounds,
            q=1,
            num_restarts=10,
            raw_samples=512,
        )
        X = torch.cat([X, point])
    return X


def measured(task: Task, X: Tensor, began: float) -> list[float]:
    milliseconds = 1e3 * (time.process_time() - began) / (TRIALS - INITIAL)
    Y = task.outputs(X)
    regrets = [task.regret(Y[: count + 1]) for count in range(INITIAL, TRIALS)]
    return [sum(regrets) / len(regrets), regrets[-1], milliseconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print(f"| problem | tuner | mean regret | at {TRIALS} | ms a suggestion |")
    for task in TASKS:
        rows: dict[str, list[list[float]]] = {"`alone`": [], "BoTorch": []}
        for seed in range(seeds):
            began = time.process_time()
            rows["`alone`"].append(measured(task, X := ours(task, seed), began))
            began = time.process_time()
            rows["BoTorch"].append(
                measured(task, stock(task, seed, X[:INITIAL]), began)
            )
        for label, runs in rows.items():
            *regrets, (milliseconds, _) = map(Estimate.of, torch.tensor(runs).T)
            cells = " | ".join(f"{mean:.2g} ± {error:.1g}" for mean, error in regrets)
            name = type(task.function).__name__
            print(f"| {name} | {label} | {cells} | {milliseconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
