"""Time and regret of one in-memory `Tuner`, against BoTorch and Optuna, on one thread.

python benchmarks/tuner.py --problem branin

The three take turns site by site, from the same initial points.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence

import functions
import optuna
import torch
from threadpoolctl import threadpool_limits
from timing import INITIAL, SPACE, TRIALS, row, stock
from torch import Tensor

import fedbotorch as fb
from fedbotorch.bench.comparison import MEANINGS

Timed = tuple[float, Tensor]
"""Seconds for a suggestion, and the best value after each trial."""


def tuner(
    objective: functions.Objective,
    federation: fb.Federation,
    site: str,
    broadcasts: Sequence[fb.Broadcast] = (),
) -> Timed:
    """Time one `Tuner`, including its asking, telling and receiving."""
    tuner = fb.Tuner(federation, site)
    tuner.optimize(lambda params: objective(site, params), until=INITIAL)
    start = time.process_time()
    for finished, broadcast in zip(federation.schedule, broadcasts, strict=True):
        tuner.optimize(lambda params: objective(site, params), until=finished)
        tuner.receive(broadcast)
    tuner.optimize(lambda params: objective(site, params))
    return _timed(start, [trial.value for trial in tuner.trials])


def optuna_gp(
    objective: functions.Objective, site: str, X: Tensor, trials: int = TRIALS
) -> Timed:
    def suggested(trial: optuna.Trial) -> float:
        return objective(
            site, {name: trial.suggest_float(name, 0, 1) for name in SPACE.parameters}
        )

    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=int(site)))
    for params in SPACE.decode(X):
        study.enqueue_trial(params)
    study.optimize(suggested, INITIAL)
    start = time.process_time()
    study.optimize(suggested, trials - INITIAL)
    return _timed(start, [trial.value for trial in study.trials])


def _timed(start: float, values: list[float]) -> Timed:
    seconds = (time.process_time() - start) / (len(values) - INITIAL)
    return seconds, torch.tensor(values, dtype=torch.float64).cummin(0).values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", choices=["branin", "hills"], default="branin")
    parser.add_argument("--sites", type=int, default=10, help="timed, of 30")
    parser.add_argument("--neighbours", choices=MEANINGS, default="replace")
    options = parser.parse_args()
    objective = getattr(functions, options.problem)
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    privacy = fb.Privacy(epsilon=3, delta=1e-5, neighbours=options.neighbours)
    print(f"ε = 3 is {MEANINGS[options.neighbours]}.")
    alone, shared = (
        fb.Federation(SPACE, 30, TRIALS, initial=INITIAL, privacy=privacy, method=name)
        for name in ("alone", "shared-gp")
    )
    budgets = dict.fromkeys(shared.sites, shared.schedule[-1])
    others = fb.simulate(shared, objective, trials=budgets)
    starts = {
        site: SPACE.encode([trial.params for trial in trials[:INITIAL]])
        for site, trials in others.trials.items()
    }
    # Imports and first calls are paid here.
    stock(objective, "0", starts["0"], INITIAL + 2)
    optuna_gp(objective, "0", starts["0"], INITIAL + 2)

    runs = defaultdict(list)
    for site in shared.sites[: options.sites]:
        runs["stock"].append(stock(objective, site, starts[site]))
        runs["optuna-gp"].append(optuna_gp(objective, site, starts[site]))
        runs["alone"].append(tuner(objective, alone, site))
        runs["shared-gp"].append(tuner(objective, shared, site, others.broadcasts))
    seconds = {name: sum(s for s, _ in each) / len(each) for name, each in runs.items()}
    print(
        "| tuner | sites | ms | against stock | mean regret | at 30 | at 70 |", end=""
    )
    print(" against Optuna |\n|---|---|---|---|---|---|---|---|")
    for name, each in runs.items():
        regret = torch.stack([best for _, best in each])
        cells = row(name, seconds[name], seconds["stock"], regret)
        print(f"{cells} {seconds['optuna-gp'] / seconds[name]:.1f} |")


if __name__ == "__main__":
    main()
