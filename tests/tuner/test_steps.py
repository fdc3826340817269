import math

import pytest

import fedbotorch as fb
from tests.training import STEPS, federation, run_by_reports, train

START = [{"x": 0.5, "y": 0.5}]


def test_reports_give_the_trials_of_a_generator():
    by_generator, by_reports = (fb.Tuner(federation(), "oslo") for _ in range(2))
    by_generator.optimize(train)
    while by_reports.remaining:
        run_by_reports(by_reports)
    assert by_reports.trials == by_generator.trials
    assert by_reports.best.state == "complete"
    with pytest.raises(fb.BudgetError):
        by_reports.ask()


def test_until_counts_cost():
    tuner = fb.Tuner(federation(), "oslo")
    tuner.optimize(train, until=0.3)
    assert (len(tuner.trials), tuner.remaining) == (3, 4)


def test_pending_trials_hold_a_full_training_each():
    tuner = fb.Tuner(federation(trials=2), "oslo")
    first, _ = tuner.ask(), tuner.ask()
    assert tuner.remaining == 0
    tuner.report(first, 1, 0.5)
    assert tuner.remaining == 0


@pytest.mark.parametrize(
    ("step", "value", "message"),
    [
        (-1, 0.5, "step must be"),
        (2.5, 0.5, "step must be"),
        (500, 0.5, "has steps=9"),
        (3, "low", "value must be"),
        (3, {"loss": 0.5}, "no metric 'value'"),
    ],
)
def test_a_bad_report_is_refused_and_loses_nothing(step, value, message):
    trial = (tuner := fb.Tuner(federation(start=START), "oslo")).ask()
    assert all(tuner.report(trial, n, v) for n, v in [(1, 0.9), (2, 0.8), (1, 0.9)])
    with pytest.raises(fb.FedBoTorchError, match=message):
        tuner.report(trial, step, value)
    assert tuner.report(trial, 3, 0.7)
    assert tuner.pending[0].curve == [0.9, 0.8, 0.7]


def test_a_nan_in_mid_curve_fails_the_trial_at_the_cost_so_far():
    trial = (tuner := fb.Tuner(federation(start=START), "oslo")).ask()
    answers = [tuner.report(trial, n, v) for n, v in [(1, 0.9), *[(2, math.nan)] * 2]]
    (failed,) = tuner.trials
    assert answers == [True, False, False]
    assert (failed.state, failed.curve, failed.cost) == ("failed", [0.9], 2 / STEPS)


def test_a_report_needs_a_federation_with_steps():
    tuner = fb.Tuner(federation(steps=None), "oslo")
    with pytest.raises(fb.FedBoTorchError, match="a federation with steps="):
        tuner.report(tuner.ask(), 1, 0.5)


@pytest.mark.parametrize("after", [3, 12, 16, 17])
def test_an_interrupted_training_keeps_its_steps_and_pays_for_them_once(
    tmp_path, after
):
    count = iter(range(after))

    def interrupted(params):
        for score in train(params):
            if next(count, None) is None:
                raise KeyboardInterrupt
            yield score

    first = fb.Tuner(federation(), "oslo", storage=tmp_path / "oslo.db")
    with pytest.raises(KeyboardInterrupt):
        first.optimize(interrupted)
    resumed = fb.Tuner(federation(), "oslo", storage=tmp_path / "oslo.db")
    assert sum(len(t.curve) for t in resumed.trials + resumed.pending) == after
    resumed.optimize(train)
    (undisturbed := fb.Tuner(federation(), "oslo")).optimize(train)
    assert resumed.trials == undisturbed.trials
