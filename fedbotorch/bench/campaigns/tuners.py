"""The tuners that a campaign compares. Each may spend `trials` trainings at a site.

None starts a trial that it could not pay for in full, and none pauses a trial.
"""

import logging
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.bench.campaigns.networks import DEFAULT
from fedbotorch.bench.campaigns.trainer import EPOCHS, Trainer
from fedbotorch.bench.peers import suggest_by_botorch
from fedbotorch.planning.runs import quiet_federation

# All tuners that stop trials decide after a ninth and after a third of the epochs.
_FIRST_RUNG, _REDUCTION = EPOCHS // 9, 3
# Stock BoTorch starts from this many Sobol points.
_SOBOL = 5
# It and Syne Tune cannot model a failure, so a diverged network gets the worst score.
_WORST = 2.0

Tune = Callable[[Trainer, int], None]


def tuners(privacy: fb.Privacy) -> dict[str, Tune]:
    return {
        "default": _default,
        "random": _random,
        "optuna": _optuna,
        "syne-tune": _syne_tune,
        "botorch": _botorch,
        "alone": partial(_simulated, {"method": "alone", "privacy": None}),
        "unshared": partial(_unshared, privacy),
        "federated": partial(_simulated, {"privacy": privacy}),
        "board": partial(_through_a_board, privacy),
    }


def _default(trainer: Trainer, trials: int) -> None:
    for site in trainer.sites:
        list(trainer(site, DEFAULT))


def _random(trainer: Trainer, trials: int) -> None:
    for site in trainer.sites:
        points = keyed.uniform((trainer.seed, site), trials, trainer.space.dim)
        for params in trainer.space.decode(points):
            list(trainer(site, params))


def _federation(trainer: Trainer, trials: int, **terms: Any) -> fb.Federation:
    sites, seed = len(trainer.sites), trainer.seed
    return quiet_federation(
        trainer.space, sites, trials, steps=EPOCHS, seed=seed, **terms
    )


def _simulated(terms: dict[str, Any], trainer: Trainer, trials: int) -> None:
    fb.simulate(_federation(trainer, trials, **terms), trainer, seed=trainer.seed)


def _unshared(privacy: fb.Privacy, trainer: Trainer, trials: int) -> None:
    """Run the default method with no ballot delivered, to show what those add."""
    federation = _federation(trainer, trials, privacy=privacy)
    absent = {site: [0] for site in trainer.sites}
    fb.simulate(federation, trainer, seed=trainer.seed, absent=absent)


def _through_a_board(privacy: fb.Privacy, trainer: Trainer, trials: int) -> None:
    """Run a real `Tuner` for each site. No seed decides their randomised votes."""
    federation = _federation(trainer, trials, privacy=privacy)
    with tempfile.TemporaryDirectory() as name:
        folder, sites = Path(name), []
        for site in trainer.sites:
            ledger = fb.Ledger(folder / f"{site}.ledger", epsilon=privacy.epsilon)
            tuner = fb.Tuner(federation, site, board=folder / "board", ledger=ledger)
            sites.append((tuner, partial(trainer, site)))
        # Sites that run side by side all vote at about the same time.
        for until in (*federation.schedule, trials):
            for tuner, train in sites:
                tuner.optimize(train, until=until)


def _optuna(trainer: Trainer, trials: int) -> None:
    """Run TPE with Hyperband."""
    import optuna

    from fedbotorch.bench.optuna_tuners import tune_with_pruning

    def train(site: str, trial: optuna.Trial) -> Iterator[float]:
        params: dict[str, Any] = {}
        for name, kind in trainer.space.parameters.items():
            if not trainer.space.exists(name, params):
                continue
            if isinstance(kind, fb.Choice):
                params[name] = trial.suggest_categorical(name, kind.options)
            else:
                is_int = isinstance(kind, fb.Int)
                ask: Any = trial.suggest_int if is_int else trial.suggest_float
                params[name] = ask(name, kind.low, kind.high, log=kind.log)
        return trainer(site, params)

    for site in trainer.sites:
        study = optuna.create_study(
            study_name=f"{trainer.seed} {site}",
            sampler=optuna.samplers.TPESampler(seed=trainer.site_seed(site)),
            pruner=optuna.pruners.HyperbandPruner(_FIRST_RUNG, EPOCHS, _REDUCTION),
        )
        tune_with_pruning(study, partial(train, site), EPOCHS, trials)


def _syne_tune(trainer: Trainer, trials: int) -> None:
    """Run `ASHACQR`. It has no conditions, so unused parameters are dropped later."""
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    space, domains = trainer.space, {}
    for name, kind in space.parameters.items():
        if isinstance(kind, fb.Choice):
            domains[name] = config_space.choice(list(kind.options))
        else:
            form = "randint" if isinstance(kind, fb.Int) else "uniform"
            domain = getattr(config_space, f"log{form}" if kind.log else form)
            domains[name] = domain(kind.low, kind.high)
    for site in trainer.sites:
        # Its Thompson sampling draws from NumPy's global generator.
        np.random.seed(seed := trainer.site_seed(site))  # noqa: NPY002
        rungs = {"grace_period": _FIRST_RUNG, "reduction_factor": _REDUCTION}
        asha = ASHACQR(domains, "loss", "epoch", EPOCHS, random_seed=seed, **rungs)
        while (spent := trainer.epochs[site]) + EPOCHS <= trials * EPOCHS:
            config = asha.suggest().config
            asha.on_trial_add(trial := Trial(spent, config, datetime.now()))
            params = {k: v for k, v in config.items() if space.exists(k, config)}
            for epoch, loss in enumerate(trainer(site, params), 1):
                is_diverged = not math.isfinite(loss)
                result = {"loss": _WORST if is_diverged else loss, "epoch": epoch}
                if asha.on_trial_result(trial, result) == "STOP" or is_diverged:
                    break


def _botorch(trainer: Trainer, trials: int) -> None:
    """Run LogEI on the log of the loss, with relaxed choices and no early stopping."""
    space, names = trainer.space, list(trainer.sites)
    sobol = [keyed.sobol((trainer.seed, site), _SOBOL, space.dim) for site in names]
    X = torch.empty(len(names), 0, space.dim, dtype=torch.float64)
    logs = X[..., 0]
    for n in range(trials):
        if n < _SOBOL:
            points = torch.stack(sobol)[:, n]
        else:
            with warnings.catch_warnings(action="ignore"):
                points = suggest_by_botorch(X, logs)
        curves = map(trainer, names, space.decode(points))
        losses = X.new_tensor([list(curve) for curve in curves])[:, -1:]
        X = torch.cat([X, space.domain.snap(points)[:, None]], 1)
        logs = torch.cat([logs, losses.nan_to_num(_WORST).clamp_min(1e-6).log()], 1)
