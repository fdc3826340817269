import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fedbotorch as fb
from fedbotorch.planning.made_up import MadeUpSites
from tests.cli.commands import agree, cli, data, in_an_empty_folder, refusal  # noqa: F401
from tests.helpers import MIXED
from tests.training import OPTIMISERS, STEPS, TWO, epochs, resumable, traded


def site_with(**terms):
    federation = agree(initial=None, schedule=None, trials=3, steps=STEPS, **terms)
    cli("site init a.db terms.json a")
    return federation


def test_reports_on_the_command_line_give_a_tuners_trials():
    tuner = fb.Tuner(site_with(direction=TWO), "a")
    assert "No trial is complete" in refusal("site front a.db", 4)
    cli("""site enqueue a.db '{"x": 0.25}'""")
    tuner.enqueue({"x": 0.25})
    tuner.optimize(lambda params: traded("a", params))
    for _ in tuner.trials:
        trial = data("site ask a.db")
        for step, metrics in enumerate(traded("a", trial["params"]), 1):
            words = " ".join(f"{name}={value!r}" for name, value in metrics.items())
            if cli(f"site report a.db {trial['id']} {step} {words}").stdout == "stop\n":
                break
    assert fb.Tuner.open("a.db").trials == tuner.trials
    assert [t["id"] for t in data("site front a.db")["trials"]] == [
        t.id for t in tuner.front
    ]
    status = data("site status a.db")
    assert status["stopped"] == sum(t.state == "stopped" for t in tuner.trials) > 0
    assert "early scores" in cli("site status a.db").stdout


def test_the_shell_pauses_and_resumes_as_a_tuner_does():
    tuner = fb.Tuner(site_with(), "a")
    tuner.optimize(lambda params, trial: resumable("a", params, trial), resume=True)
    while fb.Tuner.open("a.db").remaining:
        trial = data("site ask a.db --resume")
        assert Path(trial["directory"]).is_dir()
        for step, loss in enumerate(epochs("a", trial["params"]), 1):
            line = f"site report a.db {trial['id']} {step} {loss!r}"
            if step > trial["step"] and not data(line)["continue"]:
                break
    assert fb.Tuner.open("a.db").trials == tuner.trials
    assert data("site status a.db")["paused"] >= 5
    assert "the model estimates" in cli("site status a.db").stdout


def test_a_restarted_job_gets_its_own_trial_and_enqueues_once():
    site_with(start=[{"x": 0.5}])
    for _ in range(2):
        cli("""site enqueue a.db '{"x": 0.25}'""")
    first, other = (data(f"site ask a.db --resume --job {job}") for job in "12")
    assert (other["params"]["x"], data("site status a.db")["enqueued"]) == (0.25, 0)
    cli(f"site report a.db {first['id']} 2 0.5")
    again = data("site ask a.db --resume --job 1")
    assert (again["id"], again["step"]) == (first["id"], 2)
    cli(f"site tell a.db {first['id']} nan peak_gb=39.5")
    assert data("site trials a.db")["trials"][0]["metrics"]["peak_gb"] == 39.5


@pytest.mark.parametrize("words", ["report a.db 0 1 -0.5", "tell a.db 0 -0.5"])
def test_a_score_is_taken_without_torch(words):
    site_with(start=[{"x": 0.5}])
    cli("site ask a.db")
    assert "has steps=9" in refusal("site report a.db 0 200 -0.5")
    assert "no trial 7" in refusal("site report a.db 7 1 -0.5")
    line = f"-X importtime -m fedbotorch site {words}"
    ran = subprocess.run(
        [sys.executable, *line.split()], capture_output=True, text=True, check=True
    )
    loaded = {row.split("|")[-1].strip() for row in ran.stderr.splitlines()}
    (trial,) = data("site trials a.db")["trials"]
    assert -0.5 in (trial["value"], *trial["curve"])
    assert loaded & {"torch", "numpy", "sqlite3"} == {"sqlite3"}


def test_the_status_and_best_say_why_no_trial_meets_the_limits():
    site_with(limits={"size": (None, 1)})
    cli("site ask a.db")
    cli("site tell a.db 0 0.5 size=3")
    why = "size must be at most 1, and reached 3"
    assert why in refusal("site best a.db", 4)
    assert why in cli("site status a.db").stdout


def test_a_rehearsal_gains_with_close_sites_and_not_with_unrelated_ones():
    agree(space=MIXED, sites=16, trials=7, privacy=None, initial=None, schedule=None)
    gains = data("rehearse terms.json --seeds 3")["relations"]
    assert gains["close"]["gain"] > 0.4 > 0.25 > gains["unrelated"]["gain"]


def test_a_rehearsal_takes_steps_conditions_and_several_objectives():
    agree(
        space=OPTIMISERS, trials=2, steps=4, schedule=[1], direction=TWO, method="fts"
    )
    result = cli("rehearse terms.json --seeds 2 --sites 3 --epsilon 5")
    assert "one objective and no limits" in result.stderr
    assert all(word in result.stdout for word in ("close", "loose", "unrelated", "±"))


def test_a_rehearsal_refuses_what_it_cannot_run():
    agree()
    assert "sites times trials" in refusal("rehearse terms.json --sites 9000")
    agree(method="alone")
    assert "shares nothing" in refusal("rehearse terms.json")


@pytest.mark.parametrize("correlation", [0.0, 0.85])
def test_made_up_sites_are_as_alike_as_was_asked(correlation):
    settings = MIXED.decode(np.random.default_rng(0).random((60, MIXED.dim)))
    found = []
    for seed in range(6):
        sites = MadeUpSites(MIXED, 5, correlation, seed)
        losses = np.array([[sites.loss(str(n), p) for p in settings] for n in range(5)])
        found.append(np.corrcoef(losses)[np.triu_indices(5, 1)])
        assert losses.min() >= 0
        assert losses.mean() == pytest.approx(1, abs=0.25)
    assert np.mean(found) == pytest.approx(correlation, abs=0.12)


def test_bench_stopping_scores_every_contender_by_cost():
    X = np.random.default_rng(0).random((80, 2))
    curves = np.tile((X[:, 1:] - 1 / np.arange(1, 10))[None], (3, 1, 1))
    conditions = json.dumps({"b": {"a": [1]}})
    np.savez(
        "t",
        X=X,
        curves=curves,
        categories=[2, 0],
        names=["a", "b"],
        conditions=conditions,
    )
    names = [
        "random",
        "alone+stop",
        "alone+resume",
        "optuna-halving",
        "optuna-hyperband",
    ]
    line = f"bench stopping t.npz --trials 4 --seeds 2 --methods {','.join(names)}"
    rows = data(f"{line} --no-conditions")["problems"]["t"]
    assert [row["method"] for row in rows] == names
    assert all(row["mean"] == sorted(row["mean"], reverse=True) for row in rows)
    assert max(rows[1]["score"], rows[2]["score"]) < 0.5 * rows[0]["score"]
    assert data(f"{line} --misleading")["problems"]["t"][1]["score"] > rows[1]["score"]
    np.savez("flat", X=X, Y=curves[..., 0])
    assert "curves" in refusal("bench stopping flat.npz")
