"""Other tuners' exports, and this one's."""

import optuna
import pandas as pd
import pytest
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV

import fedbotorch as fb
from fedbotorch.tuner.csv_trials import read_trials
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


@pytest.mark.parametrize("steps", [None, 20])
@pytest.mark.parametrize(
    "text",
    [
        "value,training_iteration,config/lr\n0.4,20,0.2\n0.3,1,0.9",
        "Value;Training Iteration;LR\n0,3;4,0;0,9\n0,4;20,0;0,2",
        "status,iter,lr,value\nTERMINATED,20,0.2,0.4\nTERMINATED,16,0.9,0.3",
        "status,metrics.training_iteration,lr,value\nFINISHED,1,.9,.3\nFINISHED,20,.2,.4",
        "epoch,lr,value\n19,0.2,0.4\n0,0.9,0.3",
        "training_iteration,config/epochs,lr,value\n5,5,0.2,0.4\n16,40,0.9,0.3",
        "epoch,config/epochs,lr,value\n4,5,0.2,0.4\n15,40,0.9,0.3",
        "training_iteration,config/epochs,lr,value\n20,100,0.2,0.4\n4,100,0.9,0.3",
    ],
)
def test_a_row_that_ended_early_is_skipped(file, text, steps, caplog):
    assert imported(file(text), steps=steps) == [({"lr": 0.2}, 0.4)]
    assert "skipped: 1 with" in caplog.text


def test_steps_say_that_even_the_longest_row_ended_early(file):
    path = file("training_iteration,lr,value\n4,0.2,0.4\n4,0.9,0.3\n1,0.5,")
    assert imported(path, steps=20) == [({"lr": 0.5}, None)]
    assert len(imported(path)) == 3


@pytest.mark.parametrize(
    "text",
    [
        "state,epoch,epochs,value\ncomplete,3,9,0.4\ncomplete,7,9,0.3",
        "training_iteration,config/epochs,value\n3,3,0.4\n7,7,0.3",
        "training_iteration,config/epochs,value\n1,3,0.4\n1,7,0.3",
        "step,epochs,value\nfirst,3,0.4\nsecond,7,0.3",
    ],
)
def test_a_short_training_that_ran_to_its_end_is_kept(file, text):
    found = imported(file(text), fb.SearchSpace({"epochs": fb.Int(1, 9)}))
    assert [value for _, value in found] == [0.4, 0.3]


def test_a_scikit_learn_halving_search_gives_its_last_rung(file):
    search = HalvingGridSearchCV(Ridge(), {"alpha": [0.1, 0.3, 0.9]}, cv=2).fit(
        *(t.numpy() for t in sample_data(60))
    )
    path = file(pd.DataFrame(search.cv_results_).to_csv())
    found = imported(path, fb.SearchSpace({"alpha": fb.Float(0, 1)}), "mean_test_score")
    assert found == [(search.best_params_, search.best_score_)]


@pytest.mark.parametrize(
    ("finished", "other"),
    [
        ("", "Cancelled"),
        ("", "CANCELED by 1001"),
        ("good", "pre-empted"),
        ("", "Timed out"),
        ("", "Early stopped."),
        ("COMPLETED", "evicted"),
    ],
)
def test_a_row_that_was_cut_off_is_skipped(file, finished, other):
    path = file(f"Status,lr,value\n{finished},0.2,0.4\n{other},0.9,0.3")
    assert imported(path) == [({"lr": 0.2}, 0.4)]


def test_the_rows_of_other_sites_are_skipped(file, caplog):
    agreed = fb.Federation(LR, ["oslo", "Oslo", "=lyon"], 9, privacy=None)
    named = ["oslo", "Oslo", "'=LYON", "bern", ""]
    path = file(
        "Site,lr,value\n" + "".join(f"{s},0,{n}\n" for n, s in enumerate(named))
    )
    for site, values in [("oslo", [0, 4]), ("Oslo", [1, 4]), ("=lyon", [2, 4])]:
        assert [v for _, v in read_trials(path, agreed, "value", site)] == values
    assert "3 of another site than 'oslo'" in caplog.text
