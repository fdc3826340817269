"""Times this library and a stock BoTorch loop on the unit cube, for other scripts."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import functions
import torch
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

import fedbotorch as fb

INITIAL, TRIALS = 10, 70
METHODS = ("ballots", "shared-gp", "shared-prior", "alone", "alone-ts", "fts-de")
PRIVACY = fb.Privacy(epsilon=3, delta=1e-5)
PROBLEMS = {
    "branin": (2, functions.branin),
    "hills": (2, functions.hills),
    "hartmann": (6, partial(functions.hartmann, dim=6)),
}


class Timed(NamedTuple):
    """The seconds for a suggestion, and each site's best value after each trial."""

    seconds: float
    regret: Tensor


def federation_of(
    method: str, dim: int, sites: int, trials: int = TRIALS
) -> fb.Federation:
    """Return one at ε = 3. Its space is new, so that nothing comes from a cache."""
    space = functions.unit_space(dim)
    terms = {"initial": INITIAL, "privacy": PRIVACY, "method": method}
    return fb.Federation(space, sites, trials, **terms)


def ours(
    federation: fb.Federation,
    objective: functions.Objective,
    device: str = "cpu",
    clock: Callable[[], float] = time.process_time,
) -> Timed:
    """Time a whole simulation, with its initial trials, rounds and objective."""
    start = clock()
    result = fb.simulate(federation, objective, device=device)
    count = len(federation.sites) * (federation.trials - INITIAL)
    return Timed((clock() - start) / count, result.best_values)


def stock(
    objective: functions.Objective,
    site: str,
    X: Tensor,
    trials: int = TRIALS,
    clock: Callable[[], float] = time.process_time,
) -> Timed:
    """Time the stock loop at one site, from the initial points `X`."""
    torch.manual_seed(int(site))
    space = functions.unit_space(X.shape[-1])
    values = [objective(site, params) for params in space.decode(X)]
    start = clock()
    while len(values) < trials:
        model = SingleTaskGP(X, -X.new_tensor(values)[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        x, _ = optimize_acqf(
            PathwiseThompsonSampling(model),
            space.bounds,
            q=1,
            num_restarts=10,
            raw_samples=512,
        )
        X = torch.cat([X, x])
        values.append(objective(site, space.decode(x[0])))
    return timed(clock() - start, values)


def timed(seconds: float, values: list[float]) -> Timed:
    """Describe one site's run, given the time of all but its initial trials."""
    regret = torch.tensor([values], dtype=torch.float64).cummin(-1).values
    return Timed(seconds / (len(values) - INITIAL), regret)


def joined(runs: list[Timed]) -> Timed:
    """Return the mean time of some runs, and all their sites."""
    seconds = sum(each.seconds for each in runs) / len(runs)
    return Timed(seconds, torch.cat([each.regret for each in runs]))


def initial_points(dim: int, site: str) -> Tensor:
    """Return a site's initial trials under the default method."""
    federation = federation_of("ballots", dim, int(site) + 1)
    return federation.space.encode(federation.public_settings(site))


def row(name: str, seconds: float, baseline: float, regret: Tensor) -> str:
    columns = (regret[:, INITIAL:].mean(-1), regret[:, 29], regret[:, -1])
    cells = [f"{c.mean():.2g} ± {c.std() / len(c) ** 0.5:.1g}" for c in columns]
    timing = f"{seconds * 1e3:.3g} | {baseline / seconds:.0f}"
    return f"| {name} | {len(regret)} | {timing} | {' | '.join(cells)} |"
