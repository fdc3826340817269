"""Times this library and a stock BoTorch loop on the unit square, for other scripts."""

import time

import functions
import torch
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from fedbotorch.federation import Federation
from fedbotorch.simulation import SimulationResult, simulate

INITIAL, TRIALS = 10, 70
METHODS = ("alone", "alone-ts", "fts-de", "shared-prior", "shared-gp", "ballots")
SPACE = functions.unit_space(2)


def ours(
    method: str, objective: functions.Objective, sites: int, trials: int = TRIALS
) -> tuple[float, SimulationResult]:
    """Return the seconds for a suggestion, the objective included, and the result."""
    federation = Federation(
        SPACE, sites, trials, initial=INITIAL, privacy=None, method=method
    )
    start = time.process_time()
    result = simulate(federation, objective)
    return (time.process_time() - start) / (sites * (trials - INITIAL)), result


def stock(
    objective: functions.Objective, site: str, X: Tensor, trials: int = TRIALS
) -> tuple[float, Tensor]:
    """Start from `X`. Return the seconds per suggestion and the best values so far."""
    torch.manual_seed(int(site))
    values = [objective(site, params) for params in SPACE.decode(X)]
    start = time.process_time()
    while len(values) < trials:
        model = SingleTaskGP(X, -X.new_tensor(values)[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        x, _ = optimize_acqf(
            PathwiseThompsonSampling(model),
            SPACE.bounds,
            q=1,
            num_restarts=10,
            raw_samples=512,
        )
        X = torch.cat([X, x])
        values.append(objective(site, SPACE.decode(x[0])))
    seconds = (time.process_time() - start) / (trials - INITIAL)
    return seconds, X.new_tensor(values).cummin(0).values


def row(name: str, seconds: float, baseline: float, regret: Tensor) -> str:
    columns = (regret[:, INITIAL:].mean(-1), regret[:, 29], regret[:, -1])
    cells = [f"{c.mean():.2g} ± {c.std() / len(c) ** 0.5:.1g}" for c in columns]
    timing = f"{seconds * 1e3:.3g} | {baseline / seconds:.0f}"
    return f"| {name} | {len(regret)} | {timing} | {' | '.join(cells)} |"
