"""A scheduler written outside the library."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import fedbotorch as fb
from tests.helpers import bowl
from tests.training import STEPS, epochs, federation, run_by_reports, train


class BehindTheBest(fb.Scheduler):
    def decide(self, trial, history, steps_left):
        earlier = history.scores_at(trial.step)
        is_behind = trial.step >= 5 and earlier and trial.scores < max(earlier)
        return "stop" if is_behind else "continue"


def variant(**overrides):
    return type("Variant", (BehindTheBest,), overrides)()


def test_every_host_stops_the_trials_that_it_says():
    terms = federation(sites=["oslo"], trials=8, initial=3, method="alone")
    scheduler = BehindTheBest()
    trials = fb.simulate(terms, epochs, scheduler=scheduler).trials["oslo"]
    losses = [bowl("oslo", trial.params) for trial in trials]
    expected = [STEPS if x == min(losses[: n + 1]) else 5 for n, x in enumerate(losses)]
    assert [len(trial.curve) for trial in trials] == expected
    assert expected.count(5) >= 2
    by_generator, by_reports = (
        fb.Tuner(terms, "oslo", scheduler=scheduler) for _ in "ab"
    )
    by_generator.optimize(train)
    while by_reports.remaining:
        run_by_reports(by_reports)
    with ThreadPoolExecutor(2) as pool:
        pooled = fb.simulate(terms, epochs, scheduler=scheduler, executor=pool)
    assert by_generator.trials == by_reports.trials == pooled.trials["oslo"] == trials


def test_it_is_asked_at_its_rungs_with_the_budget_that_is_left():
    asked = []

    def decide(self, trial, history, steps_left):
        asked.append((trial.step, trial.scores, steps_left))
        return "continue"

    scheduler = variant(decide=decide, rungs=lambda self, steps: [2, 7])
    tuner = fb.Tuner(federation(trials=2), "oslo", scheduler=scheduler)
    tuner.optimize(lambda params: iter(range(1, STEPS + 1)))
    assert asked == [(2, (-2,), 16), (7, (-7,), 11), (2, (-2,), 7), (7, (-7,), 2)]


def test_a_store_goes_on_under_another_scheduler(tmp_path):
    first = fb.Tuner(federation(trials=8), "oslo", storage=tmp_path / "oslo.db")
    first.optimize(train, until=3)
    (second := fb.Tuner.open(tmp_path / "oslo.db", scheduler=BehindTheBest())).optimize(
        train, until=6
    )
    first.optimize(train)
    assert {1, 5, STEPS} <= {len(trial.curve) for trial in second.trials}
    assert second.remaining == 0


def test_parallel_trials_are_stopped_while_one_more_training_is_affordable():
    tuner = fb.Tuner(federation(trials=4), "oslo")
    trials = [tuner.ask() for _ in range(4)]
    assert [tuner.report(trial, 1, 0.5) for trial in trials] == [False] * 4
    assert tuner.remaining == 3


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        (
            {"decide": lambda *_: True},
            fb.FedBoTorchError,
            "decision of Variant must be",
        ),
        ({"decide": lambda *_: 1 / 0}, ZeroDivisionError, "division"),
        ({"promote": lambda *_: 99}, fb.FedBoTorchError, "a stopped trial's id"),
    ],
)
def test_its_mistake_stops_the_run_and_fails_no_trial(overrides, error, message):
    tuner = fb.Tuner(federation(initial=2), "oslo", scheduler=variant(**overrides))
    with pytest.raises(error, match=message):
        tuner.optimize(train)
    assert all(t.curve and t.state != "failed" for t in tuner.trials + tuner.pending)


@pytest.mark.parametrize("name", ["optimizer", "scheduler"])
def test_a_class_in_place_of_an_object_is_refused(name):
    with pytest.raises(fb.FedBoTorchError, match=f"{name} must be a"):
        fb.Tuner(federation(), "oslo", **{name: BehindTheBest})
