"""Scores that are partly luck."""

import math

import numpy as np
import optuna
import pytest

import fedbotorch as fb
from tests.integrations.optuna.studies import study_of

LINE = fb.SearchSpace({"x": fb.Float(0, 1)})
LUCKY = [(0.2, 0.1), (0.2, 0.9), (0.2, 0.91), (0.8, 0.3)]


def terms(**more):
    return fb.Federation(LINE, 1, 4, **{"privacy": None, "method": "alone"} | more)


def tuner_with(rows, **more):
    tuner = fb.Tuner(terms(**more), "0")
    for x, value in rows:
        tuner.add({"x": x}, value)
    return tuner


def study_with(rows):
    study = study_of(terms())
    for x, value in rows:
        value = value if isinstance(value, dict) else {"value": value}
        ranges = {"x": optuna.distributions.FloatDistribution(0, 1)}
        trial = optuna.trial.create_trial(
            params={"x": x},
            distributions=ranges,
            value=value["value"],
            user_attrs=value,
        )
        study.add_trial(trial)
    return study


def test_repeats_are_judged_by_their_mean():
    tuner, study = tuner_with(LUCKY), study_with(LUCKY)
    assert [t.params for t in tuner.front] == [tuner.best.params] == [{"x": 0.8}]
    assert study.sampler.best_trial(study).params == {"x": 0.8}
    assert tuner_with([*LUCKY, (0.8, 0.25)]).best.value == 0.25
    scores, starts = (value for _, value in LUCKY), [{"x": x} for x, _ in LUCKY]
    result = fb.simulate(terms(start=starts), lambda site, params: next(scores))
    assert result.best["0"].value == result.best_values[0, -1] == 0.3


def test_one_lucky_run_does_not_meet_a_limit():
    rows = [(0.2, {"value": 0.1, "ms": ms}) for ms in (9, 15)]
    tuner = tuner_with(rows, limits={"ms": (None, 10)})
    assert tuner.best is None
    assert "on average" in tuner.status()["why_no_best"]


@pytest.mark.parametrize("limits", [None, {"ms": (None, 10)}])
def test_the_model_discounts_a_score_with_a_large_error(limits):
    def rows(sem):
        line = [(x / 10, {"value": x / 10, "sem": 0.01, "ms": 1}) for x in range(11)]
        return [*line, (0.75, {"value": -0.2, "sem": sem, "ms": 1})]

    def expected(sem):
        return tuner_with(rows(sem), limits=limits).estimate({"x": 0.75}).mean

    assert expected(2.0) == pytest.approx(0.75, abs=0.04)
    assert expected(0.01) < 0.6
    study = study_with(rows(2.0))
    assert study.sampler.estimate(study, {"x": 0.75}).mean == pytest.approx(
        0.75, abs=0.04
    )
    model = tuner_with(rows(2.0), limits=limits).model()
    if limits is None:
        assert model.train_Yvar[-1] > 1000 * model.train_Yvar[:-1].median() > 0


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_the_estimate_flatters_less_than_the_best_score(direction, sign):
    def truth(x):
        return 500 + sign * 100 * (x - 0.4) ** 2

    chance, lucks, misses, errors = np.random.default_rng(0), [], [], []
    for _ in range(8):
        rows = [(x, truth(x) + 3 * chance.normal()) for x in chance.random(30).tolist()]
        tuner = tuner_with(rows, direction=direction)
        best, true = tuner.status()["best"], truth(tuner.best.params["x"])
        assert tuner.estimate(tuner.best.params) == (best["estimate"], best["error"])
        lucks.append(abs(best["value"] - true))
        misses.append(abs(best["estimate"] - true))
        errors.append(best["error"])
    assert np.mean(misses) < 0.5 * np.mean(lucks)
    assert 0.4 < np.mean(misses) / np.mean(errors) < 2


def test_each_objective_has_its_estimate():
    rows = [(x / 8, {"error": x, "speed": 10 * x}) for x in range(9)]
    tuner = tuner_with(rows, direction={"error": "minimize", "speed": "maximize"})
    found = tuner.estimate({"x": 0.5})
    assert [each.mean for each in found.values()] == pytest.approx([4, 40], rel=0.05)


def test_stopped_trials_errors_count_too():
    def train(params):
        return ({"value": params["x"] + 1 / e, "sem": 0.1} for e in range(1, 10))

    (tuner := fb.Tuner(terms(steps=9), "0")).optimize(train)
    # The mean of all the trials, had they had one setting, would be this sure.
    assert tuner.status()["best"]["error"] > 0.5 * 0.1 / len(tuner.trials) ** 0.5


def test_a_file_can_state_errors(tmp_path):
    (path := tmp_path / "old.csv").write_text("x,value,SEM\n0.2,0.4,0.1\n0.9,0.3,\n")
    stated, bare = fb.Tuner(terms(), "0").add_csv(path)
    assert (stated.metrics["sem"], stated.value, bare.metrics) == (0.1, 0.4, {})


def test_too_little_to_estimate_from_is_said():
    with pytest.raises(fb.FedBoTorchError, match="until a trial is complete"):
        tuner_with([(0.5, None)]).estimate({"x": 0.5})
    assert math.isnan(tuner_with([(0.5, 2.0)]).estimate({"x": 0.5}).error)
    assert tuner_with([(0.5, {"value": 2, "sem": 0.5})]).estimate({"x": 0.5}) == (
        2,
        0.5,
    )
    with pytest.raises(fb.FedBoTorchError, match="'sem' must be at least 0"):
        tuner_with([(0.5, {"value": 2, "sem": -1})])
