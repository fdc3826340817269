"""Time and regret of one in-memory `Tuner`, against BoTorch and Optuna, on one thread.

python benchmarks/tuner.py [--methods ballots,alone] [--problem hills]

They take turns site by site, from the same initial points. The tuner is one of 30 sites
at ε = 3, and hears the messages of a simulation of them.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import functions
import optuna
import torch
from threadpoolctl import threadpool_limits
from timing import (
    INITIAL,
    PROBLEMS,
    TRIALS,
    Timed,
    federation_of,
    initial_points,
    joined,
    row,
    stock,
    timed,
)
from torch import Tensor

import fedbotorch as fb

SITES = 30


def tuner(
    objective: functions.Objective,
    federation: fb.Federation,
    site: str,
    broadcasts: Sequence[fb.Broadcast],
) -> Timed:
    """Time one `Tuner`, including its asking, telling, receiving and decoding."""
    tuner, train = fb.Tuner(federation, site), partial(objective, site)
    tuner.optimize(train, until=INITIAL)
    start = time.process_time()
    for finished, broadcast in zip(federation.schedule, broadcasts, strict=True):
        tuner.optimize(train, until=finished)
        tuner.receive(broadcast)
    tuner.optimize(train)
    return timed(time.process_time() - start, [trial.value for trial in tuner.trials])


def optuna_gp(
    objective: functions.Objective, site: str, X: Tensor, trials: int = TRIALS
) -> Timed:
    space = functions.unit_space(X.shape[-1])

    def suggested(trial: optuna.Trial) -> float:
        return objective(
            site, {name: trial.suggest_float(name, 0, 1) for name in space.parameters}
        )

    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=int(site)))
    for params in space.decode(X):
        study.enqueue_trial(params)
    study.optimize(suggested, INITIAL)
    start = time.process_time()
    study.optimize(suggested, trials - INITIAL)
    return timed(time.process_time() - start, [trial.value for trial in study.trials])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", choices=PROBLEMS, default="branin")
    parser.add_argument("--methods", default="ballots")
    parser.add_argument("--sites", type=int, default=8, help=f"timed, of {SITES}")
    options = parser.parse_args()
    dim, objective = PROBLEMS[options.problem]
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    # Imports and first calls are paid here.
    heard = {}
    for method in options.methods.split(","):
        federation = federation_of(method, dim, SITES)
        last = max(federation.schedule, default=INITIAL)
        budgets = dict.fromkeys(federation.sites, last + 1)
        heard[method] = fb.simulate(federation, objective, trials=budgets).broadcasts
    stock(objective, "0", initial_points(dim, "0"), INITIAL + 2)
    optuna_gp(objective, "0", initial_points(dim, "0"), INITIAL + 2)

    runs = defaultdict(list)
    for site in map(str, range(options.sites)):
        start = initial_points(dim, site)
        runs["stock"].append(stock(objective, site, start))
        runs["optuna-gp"].append(optuna_gp(objective, site, start))
        for method, broadcasts in heard.items():
            federation = federation_of(method, dim, SITES)
            runs[method].append(tuner(objective, federation, site, broadcasts))
    found = {name: joined(each) for name, each in runs.items()}
    print(
        "| tuner | sites | ms | against stock | mean regret | at 30 | at 70 |", end=""
    )
    print(" against Optuna |\n|---|---|---|---|---|---|---|---|")
    for name, (seconds, regret) in found.items():
        cells = row(name, seconds, found["stock"].seconds, regret)
        print(f"{cells} {found['optuna-gp'].seconds / seconds:.1f} |")


if __name__ == "__main__":
    main()
