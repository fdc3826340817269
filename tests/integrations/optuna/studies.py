"""Optuna studies as sites."""

import optuna
import sqlalchemy
from optuna.storages.journal import JournalFileBackend, JournalStorage

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from tests.helpers import SQUARE, bowl

optuna.logging.set_verbosity(optuna.logging.ERROR)


def federation_of(space=SQUARE, trials=12, **terms):
    return fb.Federation(space, 2, trials, **{"privacy": None} | terms)


def storage_in(folder, kind):
    if kind == "sqlite":
        # With no pool, no connection outlives its use.
        options = {"poolclass": sqlalchemy.NullPool}
        return optuna.storages.RDBStorage(f"sqlite:///{folder}/study.db", options)
    return JournalStorage(JournalFileBackend(str(folder / "study.log")))


def study_of(federation, site="0", sampler=None, **options):
    """A new sampler, on the stored study if there is one."""
    options["sampler"] = sampler or FederatedSampler(federation, site)
    return optuna.create_study(study_name=site, load_if_exists=True, **options)


def ask(trial, space=SQUARE):
    params = {}
    for name, p in space.parameters.items():
        if isinstance(p, fb.Choice):
            params[name] = trial.suggest_categorical(name, p.options)
        else:
            suggest = (
                trial.suggest_int if isinstance(p, fb.Int) else trial.suggest_float
            )
            params[name] = suggest(name, p.low, p.high, log=p.log, step=p.step)
    return params


def objective(trial):
    return bowl("0", ask(trial))


def settings(study):
    return [trial.params for trial in study.trials]


def sources(study):
    proposals = (t.system_attrs.get("fedbotorch:proposal", {}) for t in study.trials)
    return [proposal.get("source") for proposal in proposals]
