"""The ways to tune. Each begins with the default, and may spend `trials` trainings."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fedbotorch import keyed
from fedbotorch.bench.campaign.training import DEFAULT, EPOCHS, SITES, SPACE, Trainer
from fedbotorch.bench.peers import PEERS
from fedbotorch.federation import Federation
from fedbotorch.privacy.budget import DELTA, EPSILON, Privacy
from fedbotorch.secure.terms import stand_in
from fedbotorch.simulation import simulate
from fedbotorch.space import Choice, Int
from fedbotorch.space.search_space import Params

# Stock BoTorch starts from the default and so many Sobol points.
_SOBOL = 4
# It cannot take a failure, so a training that diverged has the worst Brier score.
_WORST = 2.0


def default(trainer: Trainer, trials: int) -> None:
    for site in trainer.sites:
        list(trainer(site, DEFAULT))


def ours(is_federated: bool, trainer: Trainer, trials: int) -> None:
    size = len(trainer.sites)
    sharing: dict[str, Any] = {"method": "alone", "privacy": None}
    if is_federated:
        privacy = Privacy(epsilon=EPSILON, delta=DELTA)
        sharing = {"privacy": privacy, "secure": stand_in(size)}
    federation = Federation(
        SPACE, size, trials, steps=EPOCHS, start=[DEFAULT], seed=trainer.seed, **sharing
    )
    simulate(federation, trainer, seed=trainer.seed)


def hyperband(trainer: Trainer, trials: int) -> None:
    """Optuna's TPE, with Hyperband's brackets from a ninth of the epochs."""
    import optuna

    def objective(site: str, trial: Any) -> float:
        for epoch, loss in enumerate(trainer(site, _asked(trial)), 1):
            trial.report(loss, epoch)
            if not math.isfinite(loss) or (epoch < EPOCHS and trial.should_prune()):
                raise optuna.TrialPruned
        return loss

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for site in trainer.sites:
        study = optuna.create_study(
            study_name=f"{trainer.seed} {site}",
            sampler=optuna.samplers.TPESampler(seed=SITES * trainer.seed + int(site)),
            pruner=optuna.pruners.HyperbandPruner(EPOCHS // 9, EPOCHS, 3),
        )
        study.enqueue_trial(DEFAULT)
        while trainer.epochs[site] + EPOCHS <= trials * EPOCHS:
            study.optimize(partial(objective, site), n_trials=1)


def _asked(trial: Any) -> Params:
    params: Params = {}
    for name, kind in SPACE.parameters.items():
        if not SPACE.exists(name, params):
            continue
        if isinstance(kind, Choice):
            params[name] = trial.suggest_categorical(name, kind.options)
        else:
            ask = trial.suggest_int if isinstance(kind, Int) else trial.suggest_float
            params[name] = ask(name, kind.low, kind.high, log=kind.log)
    return params


def botorch(trainer: Trainer, trials: int) -> None:
    """LogEI on the log of the loss, with choices relaxed. Every trial runs in full."""
    names, domain = list(trainer.sites), SPACE.domain
    sobol = [keyed.sobol((trainer.seed, site), _SOBOL, SPACE.dim) for site in names]
    first = [SPACE.encode([DEFAULT] * len(names)), *torch.stack(sobol, 1)]
    X = torch.empty(len(names), 0, SPACE.dim, dtype=torch.float64)
    logs = X[..., 0]
    for number in range(trials):
        if number < len(first):
            points = first[number]
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                proposed = PEERS["botorch"].propose(domain, X, logs, [None] * len(X))
            points = torch.stack(proposed)
        settings = SPACE.decode(points) if number else [DEFAULT] * len(names)
        losses = X.new_tensor(
            [[*trainer(*each)][-1] for each in zip(names, settings, strict=True)]
        )
        X = torch.cat([X, domain.snap(points)[:, None]], 1)
        logs = torch.cat(
            [logs, losses.nan_to_num(_WORST).clamp_min(1e-6).log()[:, None]], 1
        )


TUNERS: dict[str, Callable[[Trainer, int], None]] = {
    "default": default,
    "optuna": hyperband,
    "botorch": botorch,
    "alone": partial(ours, False),
    "federated": partial(ours, True),
}
