"""Compares this library with other tuners on real training, at equal epochs.

Each tuner begins with the default setting, and may spend `trials` full trainings.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.bench.peers import suggest_by_botorch
from fedbotorch.bench.problems.campaign import DEFAULT, EPOCHS, SITES, SPACE, Trainer
from fedbotorch.bench.problems.training import Split
from fedbotorch.planning.runs import over_seeds
from fedbotorch.secure.terms import stand_in
from fedbotorch.simulation.run import Progress

# Stock BoTorch starts from the default setting and this many Sobol points.
_SOBOL = 4
# It cannot model a failure, so a training that diverged gets the worst Brier score.
_WORST = 2.0

Tune = Callable[[Trainer, int], None]


def compare(
    people: Sequence[Split],
    names: Sequence[str],
    privacy: fb.Privacy,
    trials: int,
    seeds: int,
    workers: int,
    progress: Progress,
) -> dict[str, Tensor]:
    """Return each tuner's validation and test losses, `2 x seeds x trials`.

    They are means over the sites, for the best setting after each training's cost.
    Under `privacy`, "federated" shares ballots, and "secure" the shared GP's updates
    in a secure sum.
    """
    known = tuners(privacy)
    jobs = [(partial(_run, known[name], people, trials), seeds) for name in names]
    losses = torch.tensor(over_seeds(jobs, workers, progress), dtype=torch.float64)
    return dict(zip(names, losses.mean(-2).movedim(-1, 1), strict=True))


def _run(tune: Tune, people: Sequence[Split], trials: int, seed: int) -> list[Any]:
    with torch.random.fork_rng(devices=[]):
        tune(trainer := Trainer(people, seed), trials)
    costs = range(EPOCHS, trials * EPOCHS + 1, EPOCHS)
    return [[(each.valid, each.test) for each in trainer.chosen(c)] for c in costs]


def _default(trainer: Trainer, trials: int) -> None:
    for site in trainer.sites:
        list(trainer(site, DEFAULT))


def _ours(
    method: str, privacy: fb.Privacy | None, trainer: Trainer, trials: int
) -> None:
    size = len(trainer.sites)
    sharing: dict[str, Any] = {"method": method, "privacy": privacy}
    if method == "shared-gp":
        sharing["secure"] = stand_in(size)
    federation = fb.Federation(
        SPACE, size, trials, steps=EPOCHS, start=[DEFAULT], seed=trainer.seed, **sharing
    )
    fb.simulate(federation, trainer, seed=trainer.seed)


def _optuna(trainer: Trainer, trials: int) -> None:
    """Run TPE with Hyperband, whose first rung is at a ninth of the epochs."""
    import optuna

    from fedbotorch.bench.optuna_tuners import tune_with_pruning

    for site in trainer.sites:
        study = optuna.create_study(
            study_name=f"{trainer.seed} {site}",
            sampler=optuna.samplers.TPESampler(seed=SITES * trainer.seed + int(site)),
            pruner=optuna.pruners.HyperbandPruner(EPOCHS // 9, EPOCHS, 3),
        )
        study.enqueue_trial(DEFAULT)
        tune_with_pruning(study, partial(_train_trial, trainer, site), EPOCHS, trials)


def _train_trial(trainer: Trainer, site: str, trial: Any) -> Iterator[float]:
    params: dict[str, Any] = {}
    for name, kind in SPACE.parameters.items():
        if not SPACE.exists(name, params):
            continue
        if isinstance(kind, fb.Choice):
            params[name] = trial.suggest_categorical(name, kind.options)
        else:
            ask = trial.suggest_int if isinstance(kind, fb.Int) else trial.suggest_float
            params[name] = ask(name, kind.low, kind.high, log=kind.log)
    return trainer(site, params)


def _botorch(trainer: Trainer, trials: int) -> None:
    """Run LogEI on the log of the loss, with relaxed choices and no early stopping."""
    names = list(trainer.sites)
    sobol = [keyed.sobol((trainer.seed, site), _SOBOL, SPACE.dim) for site in names]
    first = [SPACE.encode([DEFAULT] * len(names)), *torch.stack(sobol, 1)]
    X = torch.empty(len(names), 0, SPACE.dim, dtype=torch.float64)
    logs = X[..., 0]
    for n in range(trials):
        with warnings.catch_warnings(action="ignore"):
            points = first[n] if n < len(first) else suggest_by_botorch(X, logs)
        settings = SPACE.decode(points) if n else [DEFAULT] * len(names)
        curves = X.new_tensor([list(curve) for curve in map(trainer, names, settings)])
        losses = curves[:, -1:].nan_to_num(_WORST).clamp_min(1e-6)
        X = torch.cat([X, SPACE.domain.snap(points)[:, None]], 1)
        logs = torch.cat([logs, losses.log()], 1)


def tuners(privacy: fb.Privacy) -> dict[str, Tune]:
    return {
        "default": _default,
        "optuna": _optuna,
        "botorch": _botorch,
        "alone": partial(_ours, "alone", None),
        "federated": partial(_ours, "ballots", privacy),
        "secure": partial(_ours, "shared-gp", privacy),
    }
