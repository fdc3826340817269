"""Training loops as people write them, at every host."""

import gc
import math
import sqlite3
import weakref
from contextlib import closing

import pytest

import fedbotorch as fb
from tests.helpers import SAMPLES
from tests.training import STEPS, federation

LINE = fb.SearchSpace({"x": fb.Float(0, 1)})


def terms(**more):
    return federation(LINE, 1, **{"method": "random", "trials": 1} | more)


def by_tuner(terms, objective):
    (tuner := fb.Tuner(terms, "0")).optimize(objective)
    return tuner.trials


def by_simulation(terms, objective):
    return fb.simulate(terms, lambda site, p, trial: objective(p, trial)).trials["0"]


@pytest.fixture(params=[by_tuner, by_simulation])
def host(request):
    return request.param


def reporting(steps, score=lambda params, step: params["x"] + 1 / (1 + step)):
    def objective(params, trial):
        for step in steps:
            if not trial.report(step, score(params, step)):
                break

    return objective


@pytest.mark.parametrize("how", ["plain", "chained", "attribute", "group"])
def test_a_failed_trials_model_is_freed(host, how):
    class Model:
        pass

    models, alive = [], []

    def objective(params, trial):
        gc.collect(0)
        alive.extend(each for each in models if each() is not None)
        models.append(weakref.ref(model := Model()))

        def forward():
            return model.missing if how == "attribute" else (model, 1 / 0)

        if len(models) == 2:
            try:
                forward()
            except ZeroDivisionError as error:
                if how == "plain":
                    raise
                if how == "group":
                    raise ExceptionGroup("ranks", [error]) from None
                raise RuntimeError("failed") from error
        return 0.5

    trials = host(terms(steps=None, trials=4), objective)
    assert [trial.state for trial in trials].count("failed") == 1
    assert alive == []


def test_a_broken_objectives_error_still_says_where_it_was_raised(host):
    with pytest.raises(fb.FedBoTorchError, match="ZeroDivisionError") as caught:
        host(terms(steps=None, trials=6), lambda params, trial: 1 / 0)
    assert "1 / 0" in caught.value.__cause__.__notes__[0]


@pytest.mark.parametrize(
    ("scores", "returned", "value", "paid"),
    [
        ([0.9, 0.4, 0.5], None, 0.5, 3),
        ([0.9, 0.2, 0.6], 0.2, 0.2, 3),
        ([0.9] * STEPS + [0.3], None, 0.3, STEPS),
        ([0.9] * STEPS, {"value": 0.1}, 0.1, STEPS),
    ],
)
def test_a_training_ends_when_and_with_what_it_likes(
    host, scores, returned, value, paid
):
    def generator(params, trial):
        yield from scores
        return returned

    def function(params, trial):
        for step, score in enumerate(scores, 1):
            trial.report(step, score)
        return returned

    asked = (tuner := fb.Tuner(terms(), "0")).ask()
    for step, score in enumerate(scores, 1):
        tuner.report(asked, step, score)
    tuner.tell(asked, returned or scores[-1])
    for (trial,) in (host(terms(), generator), host(terms(), function), tuner.trials):
        assert (trial.state, trial.value, trial.curve) == ("complete", value, scores)
        assert trial.cost == paid / STEPS


def test_an_endless_training_stops_the_run_at_once(host):
    with pytest.raises(fb.FedBoTorchError, match="has steps=9"):
        host(terms(), lambda params, trial: iter(lambda: 0.5, None))


def test_a_redone_step_is_paid_once_and_its_score_is_warned_of(host, caplog):
    scores = iter([0.9, 0.8, 0.801, 0.7])
    (trial,) = host(terms(), reporting([1, 2, 2, 3], lambda *_: next(scores)))
    assert (trial.curve, trial.cost) == ([0.9, 0.8, 0.7], 3 / STEPS)
    asked = (tuner := fb.Tuner(terms(), "0")).ask()
    assert all(tuner.report(asked, 1, score) for score in (0.9, 0.9, 0.901))
    assert ["0.801" in each for each in caplog.messages] == [True, False]


def test_hopeless_trials_stop_at_their_first_report_past_a_rung(host):
    steps = [0, 5, 10, 15, 20, 25, 27]
    trials = host(terms(steps=27, trials=6), reporting(steps))
    assert {t.step for t in trials[:8]} == {5}
    assert trials[8].params["x"] == min(t.params["x"] for t in trials[:8])
    assert trials[8].curve_steps == steps
    later = [t for t in trials[9:-1] if t.params["x"] > 0.5]
    assert {(t.state, t.cost) for t in later} == {("stopped", 5 / 27)}


def test_a_failed_trial_keeps_its_metrics(host):
    value, tuner = {"value": None, "peak_gb": 39.5}, fb.Tuner(terms(trials=2), "0")
    tuner.tell(tuner.ask(), value)
    tuner.report(tuner.ask(), 1, value)
    tuner.add({"x": 0.5}, value | {"value": math.inf})
    trials = tuner.trials + host(terms(), lambda params, trial: value)
    trials += host(terms(), lambda params, trial: iter([value]))
    assert {t.state for t in trials} == {"failed"}
    assert all(trial.metrics == {"peak_gb": 39.5} for trial in trials)


def test_a_setting_is_enqueued_once_unless_a_repeat_is_asked_for(tmp_path):
    agreed = federation(steps=None, trials=6, method="random")
    for count in (1, 2, 3):
        tuner = fb.Tuner(agreed, "oslo", storage=tmp_path / "oslo.db")
        assert tuner.enqueue({"x": 0.25}) == (count == 1)
        tuner.optimize(lambda params: params["x"], until=count)
    tuner.enqueue({"x": 0.25}, repeat=True)
    tuner.optimize(lambda params: params["x"])
    assert [t.id for t in tuner.trials if t.params["x"] == 0.25] == [0, 3]


def test_a_trial_is_complete_only_once_its_model_is_saved():
    def objective(params, trial):
        yield from [0.5] * (STEPS - 1) + [last := lasts.pop()]
        if lasts:
            raise KeyboardInterrupt
        (trial.directory / "model").write_text(str(last))

    tuner, lasts = fb.Tuner(terms(), "0"), [0.31, 0.3]
    with pytest.raises(KeyboardInterrupt):
        tuner.optimize(objective)
    assert tuner.best is None
    tuner.optimize(objective)
    assert (
        tuner.best.value == float((tuner.best.directory / "model").read_text()) == 0.31
    )


def test_a_long_curve_is_stored_whole_and_small(tmp_path):
    def score(params, step):
        return {"value": 1 / step} | {f"metric {n}": step for n in range(19)}

    tuner = fb.Tuner(terms(steps=3000), "0", storage=(path := tmp_path / "0.db"))
    tuner.optimize(reporting(range(1, 3001), score))
    for best in (tuner.best, fb.Tuner.open(path).best):
        assert best.curve == [1 / step for step in range(1, 3001)]
        assert best.metrics["metric 7"] == 3000
    assert path.stat().st_size < 300_000


def test_four_workers_stop_as_many_trials_as_one():
    def stopped(workers):
        tuner, running = fb.Tuner(terms(trials=8), "0"), []
        while running or tuner.remaining:
            if len(running) < workers and tuner.remaining:
                running.append((tuner.ask(), 1))
            trial, step = running.pop(0)
            if tuner.report(trial, step, trial.params["x"] + 1 / step):
                running.append((trial, step + 1))
        return sum(trial.state == "stopped" for trial in tuner.trials)

    assert stopped(4) >= 0.8 * stopped(1) > 15


def test_a_version_4_store_keeps_its_curves_and_its_queue(tmp_path):
    sample = SAMPLES / "campaign-stopping-v4" / "oslo.db"
    (path := tmp_path / "oslo.db").write_bytes(sample.read_bytes())
    with closing(sqlite3.connect(path)) as db:
        query = "SELECT json_array_length(curve) FROM trials WHERE state != 'abandoned'"
        lengths = [length for (length,) in db.execute(f"{query} ORDER BY id")]
    tuner = fb.Tuner.open(path)
    trials = sorted(tuner.trials + tuner.pending, key=lambda trial: trial.id)
    assert [t.curve_steps for t in trials] == [list(range(1, n + 1)) for n in lengths]
    assert max(lengths) > 1
    assert not tuner.enqueue({"x": 0.25})
