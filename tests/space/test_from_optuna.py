import optuna
import pytest

import fedbotorch as fb
from tests.helpers import MIXED
from tests.integrations.optuna.studies import ask, storage_in


def study_after(objective, trials=8, **options):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), **options)
    study.optimize(lambda trial: objective(trial) and 0.0, trials)
    return study


@pytest.mark.parametrize("kind", [None, "sqlite", "journal"])
def test_every_kind_of_parameter_comes_back_by_name(kind, tmp_path):
    more = {"rate": fb.Float(1e-4, 1, log=True), "even": fb.Int(-4, 8, step=2)}
    space = fb.SearchSpace({**MIXED.parameters, **more})
    storage = kind and storage_in(tmp_path, kind)
    study = study_after(lambda trial: ask(trial, space), 2, storage=storage)
    found = fb.SearchSpace.from_optuna(study).parameters
    assert list(found.items()) == sorted(space.parameters.items())


def test_what_cannot_be_shared_is_left_out_and_named(caplog):
    def objective(trial):
        if trial.number == 3:
            raise optuna.TrialPruned
        if trial.suggest_categorical("deep", [True, False]):
            trial.suggest_int("layers", 2, 9)
        trial.suggest_float("moving", 0, 1 + trial.number)
        return trial.suggest_int("constant", 1, 1)

    space = fb.SearchSpace.from_optuna(study_after(objective))
    assert space.parameters == {"deep": fb.Choice([True, False])}
    assert "['layers', 'moving']" in caplog.text


def network(trial):
    for layer in range(trial.suggest_int("layers", 1, 3)):
        trial.suggest_int(f"w{layer + 1}", 8, 64)
    if trial.params["layers"] != 2 and trial.suggest_categorical("drop", [True, False]):
        trial.suggest_float("a_rate", 0, 1)
    if trial.suggest_float("x", 0, 1) > 0.5:
        trial.suggest_float("unexplained", 0, 1)
    return 1


def test_conditions_are_read_from_the_trials_on_request(caplog):
    space = fb.SearchSpace.from_optuna(study_after(network, 40), conditions=True)
    assert list(space.parameters.items()) == [
        ("layers", fb.Int(1, 3)),
        ("w1", fb.Int(8, 64)),
        ("x", fb.Float(0, 1)),
        ("drop", fb.Choice([True, False], when={"layers": [1, 3]})),
        ("w2", fb.Int(8, 64, when={"layers": [2, 3]})),
        ("w3", fb.Int(8, 64, when={"layers": [3]})),
        ("a_rate", fb.Float(0, 1, when={"drop": [True]})),
    ]
    assert "['unexplained']" in caplog.text
    agreed = fb.Federation(space, ["oslo"], 8, privacy=None)
    sampler = fb.integrations.optuna.FederatedSampler(agreed, "oslo")
    (study := optuna.create_study(sampler=sampler)).optimize(network, 8)
    for trial in study.trials:
        proposed = trial.system_attrs["fedbotorch:proposal"]["params"]
        assert proposed == {n: v for n, v in trial.params.items() if n != "unexplained"}


def test_no_condition_is_guessed_for_a_value_that_was_never_tried():
    study = study_after(network, 0)
    for layers in (1, 3) * 3:
        study.enqueue_trial({"layers": layers})
    study.optimize(network, 6)
    space = fb.SearchSpace.from_optuna(study, conditions=True)
    assert space.parameters.keys().isdisjoint(["w2", "w3"])


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_a_study_that_gives_no_space_is_refused():
    for study, message in [
        ("study.db", "study must be a Study"),
        (study_after(ask, 0), "no complete trial"),
        (study_after(lambda t: t.suggest_int(f"p{t.number}", 1, 2), 2), "'p0', 'p1'"),
        (study_after(lambda t: t.suggest_categorical("size", [(1,), (2,)])), "'size'"),
    ]:
        with pytest.raises(fb.FedBoTorchError, match=message):
            fb.SearchSpace.from_optuna(study)
