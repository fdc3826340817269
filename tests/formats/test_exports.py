"""Other tuners' exports, and this one's."""

import optuna
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import fedbotorch as fb
from tests.helpers import run, sample_data

LR = fb.SearchSpace({"lr": fb.Float(0, 1)})


def imported(path, space=LR, value="value", **terms):
    tuner = fb.Tuner(fb.Federation(space, 1, 9, privacy=None, **terms), "0")
    return [(t.params, t.metrics or t.value) for t in tuner.add_csv(path, value=value)]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "in.csv").write_text(text, encoding="utf-8")
        return tmp_path / "in.csv"

    return write


def test_an_optuna_study_gives_its_finished_trials_and_names_the_rest(file, caplog):
    study, states = optuna.create_study(), optuna.trial.TrialState
    trials = [study.ask() for _ in range(5)]
    rates = [trial.suggest_float("lr", 0, 1) for trial in trials[:4]]
    study.tell(0, 0.5)
    trials[1].report(0.1, 0)
    for number, state in [(1, states.PRUNED), (2, states.FAIL), (4, states.FAIL)]:
        study.tell(number, state=state)
    found = imported(file(study.trials_dataframe().to_csv()))
    assert found == [({"lr": rates[0]}, 0.5), ({"lr": rates[2]}, None)]
    assert "1 pruned, 1 running, 1 fail" in caplog.text


def test_an_optuna_study_with_two_objectives(file):
    study = optuna.create_study(directions=["minimize"] * 2)
    study.optimize(lambda trial: (trial.suggest_float("lr", 0, 1), 2.0), n_trials=1)
    two = {"error": "minimize", "size": "minimize"}
    ((params, metrics),) = imported(
        file(study.trials_dataframe().to_csv()), direction=two
    )
    assert metrics == {"error": params["lr"], "size": 2.0}


def test_a_scikit_learn_search(file):
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 0.9]}).fit(
        *(t.numpy() for t in sample_data(20))
    )
    path = file(pd.DataFrame(search.cv_results_).to_csv())
    found = imported(path, fb.SearchSpace({"alpha": fb.Float(0, 1)}), "mean_test_score")
    assert max(found, key=lambda each: each[1]) == (
        search.best_params_,
        search.best_score_,
    )


@pytest.mark.parametrize(
    "text",
    [
        "loss,lr,done,config/lr\n0.5,0.001,False,0.1\n",
        "loss,config/train_loop_config/lr,status\n0.5,0.1,TERMINATED\n0.2,0.3,PAUSED\n",
        "status,metrics.loss,params.lr\nFINISHED,0.5,0.1\nKILLED,0.2,0.3\nRUNNING,,\n",
        "State;Params_LR;Loss\nTrialState.COMPLETE;0,1;0,5\n",
        "state,lr,loss\nTexas,0.1,0.5,\n",
    ],
)
def test_other_spellings(file, text):
    assert imported(file(text), value="loss") == [({"lr": 0.1}, 0.5)]


@pytest.mark.parametrize(
    "parameters",
    [
        {"trial": fb.Int(20, 29)},
        {"trial": fb.Int(20, 29), "params_trial": fb.Int(40, 49)},
        {"source": fb.Choice(["a", "b"]), "state": fb.Choice(["running", "failed"])},
        {"value": fb.Float(5, 6), "status": fb.Choice(["running", "failed"])},
        {"-x": fb.Choice(["-O2", "'-O2", "=1+1", "it's"])},
    ],
)
def test_our_own_file_reads_back(tmp_path, parameters):
    space = fb.SearchSpace(parameters)
    scores = iter(range(9))
    result = run("random", lambda *_: next(scores), space, sites=1, trials=4)
    result.to_csv(tmp_path / "out.csv")
    assert imported(tmp_path / "out.csv", space) == [
        (t.params, t.value) for t in result.trials["0"]
    ]


@pytest.mark.parametrize("row", ["0.1,0,31,", "0,1,0.31,"])
def test_a_decimal_comma_that_may_have_moved_the_cells_is_refused(file, row):
    with pytest.raises(fb.FedBoTorchError, match="line 2 has 4 cells"):
        imported(file(f"lr,value,note\n{row}\n"))
