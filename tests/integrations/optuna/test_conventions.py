"""Optuna's own ways to fix, confine, prune and constrain a trial."""

from statistics import median

import optuna
import pytest

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from tests.helpers import bowl
from tests.integrations.optuna.studies import (
    ask,
    federation_of,
    objective,
    settings,
    storage_in,
    study_of,
)
from tests.training import OPTIMISERS, TWO, epochs

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def valley(trial):
    x, y = ask(trial).values()
    return 10 * (x - y) ** 2 + (x - 0.2) ** 2


@pytest.mark.parametrize("way", ["enqueued", "sampler"])
def test_free_parameters_are_chosen_given_the_fixed_ones(way):
    (study := study_of(federation_of())).optimize(valley, n_trials=20)
    if way == "sampler":
        study.sampler = optuna.samplers.PartialFixedSampler({"x": 0.8}, study.sampler)
    for _ in range(8 * (way == "enqueued")):
        study.enqueue_trial({"x": 0.8})
    study.optimize(valley, n_trials=8)
    assert {params["x"] for params in settings(study)[20:]} == {0.8}
    assert min(abs(params["y"] - 0.8) for params in settings(study)[20:]) < 0.02


def test_the_model_searches_within_a_narrower_range():
    def narrow(trial):
        x, y = trial.suggest_float("x", 0.5, 0.7), trial.suggest_float("y", 0, 1)
        return (x - 0.3) ** 2 + (y - 0.6) ** 2

    (study := study_of(federation_of())).optimize(narrow, n_trials=25)
    assert study.best_value - 0.04 < 1e-5


def test_enqueued_conditional_trials_count_in_the_update(caplog):
    def conditional(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "sgd":
            trial.suggest_categorical("schedule", ["flat", "step"])
        return x

    study = study_of(federation_of(OPTIMISERS, method="shared-gp"))
    for number in range(5):
        study.enqueue_trial({"x": number / 5, "optimizer": "adam"})
    study.optimize(conditional, n_trials=5)
    assert study.sampler.update(study, 0).vector.norm() == pytest.approx(1)
    assert study.user_attrs["fedbotorch:update:0"]["trials"] == 5
    assert "outside" not in caplog.text


@pytest.mark.parametrize("way", ["constraint", "limit"])
def test_constraints_are_heeded(way):
    def constrained(trial):
        x = ask(trial)["x"]
        if way == "limit":
            trial.set_user_attr("size", x)
        else:
            trial.set_constraint("size", 0.6 - x)
        return objective(trial)

    limits = {"size": (0.6, None)} if way == "limit" else None
    (study := study_of(federation_of(limits=limits))).optimize(constrained, n_trials=25)
    best = min(t.value for t in study.trials if t.params["x"] >= 0.6)
    assert best - bowl("0", {"x": 0.6, "y": 0.6}) < 5e-3


def test_reported_values_order_pruned_trials_below_the_complete_ones():
    def heights(reports):
        study = study_of(federation_of())
        for x, value in zip((0.1, 0.3, 0.5, 0.7, 0.9), (100.0, *reports), strict=True):
            study.enqueue_trial({"x": x, "y": 0.5})
            ask(trial := study.ask())
            if value == 100:
                study.tell(trial, value)
            else:
                trial.report(value, 0)
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        sampler = study.sampler
        model = sampler._engine.model(sampler._snapshot(study).history, {})
        return model.train_Y[:, 0].argsort(descending=True).tolist()

    assert heights([1, 2, 3, 4]) == [0, 1, 2, 3, 4]
    assert heights([4, 3, 2, 1]) == [0, 4, 3, 2, 1]


def test_a_pruner_costs_little_precision():
    def pruned(trial):
        for step, loss in enumerate(epochs("0", params := ask(trial))):
            trial.report(loss, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return bowl("0", params)

    bests = []
    for seed in range(3):
        pruner = optuna.pruners.SuccessiveHalvingPruner()
        (study := study_of(federation_of(seed=seed), pruner=pruner)).optimize(
            pruned, 25
        )
        bests.append(study.best_value)
    assert median(bests) < 3e-5


def test_several_directions_give_a_front():
    study = study_of(federation_of(direction=TWO), directions=list(TWO.values()))
    study.optimize(lambda trial: (objective(trial), trial.params["x"]), n_trials=20)
    assert len(study.best_trials) > 8
    assert median(abs(t.params["y"] - 0.6) for t in study.best_trials) < 0.06
    first = [trial.values for trial in study.trials[:3]]
    error, speed = first[study.sampler.update(study, 0).choice]
    assert not any(other[0] < error and other[1] > speed for other in first)


def test_a_study_begins_with_the_federations_starts():
    start = [{"x": 0.25, "y": 0.75}]
    study = optuna.create_study(
        sampler=FederatedSampler(federation_of(start=start), "0")
    )
    study.optimize(objective, n_trials=3)
    assert settings(study).count(start[0]) == 1 + settings(study).index(start[0]) == 1


def test_a_broadcast_too_large_for_mysql_is_refused_at_the_start(tmp_path, monkeypatch):
    storage = storage_in(tmp_path, "sqlite")
    small, large = (
        study_of(
            federation_of(method=fb.FederatedTS(features=count)), site, storage=storage
        )
        for site, count in (("0", 100), ("1", 1000))
    )
    # Only the dialect's name is read, so SQLite stands in for a server.
    monkeypatch.setattr(storage.engine.dialect, "name", "mysql")
    small.sampler.update(small, 0, early=True)
    with pytest.raises(fb.FedBoTorchError, match="MySQL keeps only 65,535"):
        large.sampler.update(large, 0)
