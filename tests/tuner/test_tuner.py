import dataclasses
import itertools
import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fedbotorch as fb
from tests.helpers import METHODS, MIXED
from tests.parties import federation, train

POINT = {"x": 0.3, "y": 0.6}


def quick(storage=None, **changes):
    terms = federation(**{"method": "random"} | changes)
    return fb.Tuner(terms, "oslo", storage=storage)


@pytest.fixture(params=["memory", "file"])
def storage(request, tmp_path):
    return tmp_path / "oslo ?#%.db" if request.param == "file" else None


def distinct(trials):
    return len({tuple(trial.params.values()) for trial in trials})


def test_ask_and_tell(storage):
    tuner = quick(storage, direction="maximize")
    assert (tuner.best, tuner.trials, tuner.remaining) == (None, [], 8)
    first, second = tuner.ask(), tuner.ask()
    assert (first.id, first.state, tuner.pending) == (0, "pending", [first, second])
    told = tuner.tell(second.id, 0.7, metadata={"epochs": np.int64(3)})
    assert told.metadata == {"source": "initial", "epochs": 3}
    assert (tuner.pending, tuner.trials, tuner.remaining) == ([first], [told], 6)
    tuner.tell(first, 0.2)
    assert [trial.value for trial in tuner.trials] == [0.2, 0.7]
    assert tuner.best == told


@pytest.mark.parametrize(
    "score",
    [
        torch.tensor(0.25, dtype=torch.float32),
        torch.tensor([0.25], requires_grad=True),
        np.float32(0.25),
    ],
)
def test_any_kind_of_number_is_a_score(score):
    tuner = quick()
    value = tuner.tell(tuner.ask(), score).value
    assert (type(value), value) == (float, 0.25)


@pytest.mark.parametrize("score", [None, math.nan, math.inf, -math.inf])
def test_no_number_is_a_failed_trial_within_the_budget(score):
    tuner = quick()
    tuner.tell(tuner.ask(), score)
    (trial,) = tuner.trials
    assert (trial.state, trial.value, tuner.best) == ("failed", None, None)
    assert (trial.reason, tuner.remaining) == (f"the objective returned {score}", 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.tell(1, "0.3"), "value must be one number"),
        (lambda t: t.tell(1, torch.ones(2)), "value must be one number"),
        (lambda t: t.tell(1, 0.3, reason="slow"), "reason"),
        (lambda t: t.tell(1, 0.3, metadata={"net": object()}), "metadata"),
        (lambda t: t.tell(9, 0.3), "no trial 9"),
        (lambda t: t.tell(POINT, 0.3), "trial must be"),
        (lambda t: t.tell(0, 0.6), "trial 0 was already told 0.5"),
        (lambda t: t.abandon(0), "trial 0 has already finished"),
        (lambda t: t.add({"x": 2, "y": 0}, 1), r"params\['x'\] must be in"),
        (lambda t: t.add({"x": 0, "why": 0}, 1), "key of params"),
        (lambda t: t.add(POINT, "good"), "value"),
        (lambda t: t.optimize(None), "objective"),
        (lambda t: t.optimize(train, until=-1), "until"),
        (lambda t: t.update(0), "shares nothing"),
        (lambda t: t.receive("{}"), "Broadcast"),
        (lambda t: fb.Tuner(t.federation, "Oslo"), "did you mean 'oslo'"),
        (lambda t: fb.Tuner(t.federation, "oslo", trials=2001), "at most 2,000"),
        (lambda t: fb.Tuner(t.federation, "oslo", storage=3), "storage"),
        (lambda t: fb.Tuner(t.federation, "oslo", prior=[]), "prior"),
    ],
)
def test_a_wrong_call_is_named_and_changes_nothing(call, message):
    tuner = quick()
    told, pending = tuner.tell(tuner.ask(), 0.5), tuner.ask()
    with pytest.raises(fb.FedBoTorchError, match=message) as caught:
        call(tuner)
    assert isinstance(caught.value, ValueError)
    assert (tuner.trials, tuner.pending) == ([told], [pending])


def test_telling_again_is_harmless_and_a_reason_is_kept():
    tuner = quick()
    trial = tuner.ask()
    failed = tuner.tell(trial, None, reason="out of memory \udcff")
    assert tuner.tell(trial, math.nan) == failed == tuner.trials[0]
    assert failed.reason == "out of memory ?"


def test_changing_what_it_returns_changes_no_record():
    tuner = fb.Tuner(federation(), "oslo")
    tuner.optimize(lambda params: params.pop("x"), until=1)
    tuner.trials[0].params.clear()
    tuner.update(0, early=True).vector.zero_()
    tuner.receive(fb.Server(tuner.federation).release(0, min_updates=0))
    tuner.broadcasts[0].vectors.zero_()
    assert tuner.trials[0].params["x"] == tuner.trials[0].value
    assert tuner.update(0).vector.any()
    assert tuner.broadcasts[0].vectors.any()


@pytest.mark.parametrize("method", METHODS)
def test_asks_before_a_tell_give_different_points(method):
    tuner = quick(method=method, trials=9, initial=2)
    asked = [tuner.ask() for _ in range(4)]
    for trial in asked[::-1]:
        tuner.tell(trial, train(trial.params))
    assert distinct(asked + [tuner.ask() for _ in range(3)]) == 7


def test_parallel_asks_cover_a_small_grid_before_any_repeat():
    grid = fb.SearchSpace({"x": fb.Int(0, 2), "y": fb.Int(0, 2)})
    tuner = quick(method="shared-prior", space=grid, trials=11)
    tuner.optimize(train, until=5)
    assert distinct(tuner.trials + [tuner.ask() for _ in range(4)]) == 9
    tuner.optimize(train)
    assert len(tuner.trials) == 7


def test_values_keep_their_types_through_storage(tmp_path):
    space = fb.SearchSpace(
        {"n": fb.Int(0, 1), "c": fb.Choice([None, True, 1, 2.0, "2"])}
    )
    quick(tmp_path / "a.db", space=space, trials=10).optimize(lambda params: 0)
    trials = fb.Tuner.open(tmp_path / "a.db").trials
    assert {repr(t.params["c"]) for t in trials} == {"None", "True", "1", "2.0", "'2'"}
    assert {type(t.params["n"]) for t in trials} == {int}


def test_the_budget_counts_pending_trials_and_not_abandoned_ones():
    tuner = quick(trials=2)
    first, _ = tuner.ask(), tuner.ask()
    with pytest.raises(fb.BudgetError, match="2 trials, of which 2 are pending"):
        tuner.ask()
    tuner.abandon(first)
    tuner.abandon(first)
    assert (tuner.ask().id, tuner.trials) == (2, [])
    with pytest.raises(fb.FedBoTorchError, match="abandoned"):
        tuner.tell(first, 0.1)


def test_an_abandoned_trial_teaches_the_model_nothing():
    tuner = quick(method="alone")
    tuner.optimize(train, until=5)
    trial = tuner.ask()
    tuner.abandon(trial)
    assert tuner.ask().params == trial.params


def test_a_budget_of_its_own_is_stored_and_bounds_until(tmp_path):
    terms, path = federation(method="random"), tmp_path / "a.db"
    fb.Tuner(terms, "oslo", storage=path, trials=3).optimize(train, until=5)
    assert len(fb.Tuner(terms, "oslo", storage=path).trials) == 3
    assert fb.Tuner(terms, "oslo", storage=path).remaining == 0
    assert fb.Tuner(terms, "oslo", storage=path, trials=20).remaining == 17


def test_imported_trials_feed_the_model_once_and_use_no_budget():
    tuner = quick(method="alone", trials=5)
    earlier = [{"x": x / 4, "y": y / 4} for x in range(5) for y in range(5)]
    for params in 2 * earlier:
        tuner.add(params, train(params))
    tuner.optimize(train, until=1)
    *imported, own = tuner.trials
    assert [trial.params for trial in imported] == earlier
    assert (imported[0].metadata, own.metadata) == (
        {"source": "imported"},
        {"source": "local"},
    )
    assert own.value < min(trial.value for trial in imported)
    assert tuner.remaining == 4


def test_imports_and_the_budget_share_the_limit_on_trials():
    tuner = quick(trials=1999)
    tuner.add(POINT, 1)
    with pytest.raises(fb.FedBoTorchError, match="at most 2,000"):
        tuner.add(POINT, 2)
    assert len(tuner.trials) == 1


def test_an_objective_that_raises_fails_its_trial_and_the_run_goes_on():
    tuner, calls = quick(), itertools.count()
    tuner.optimize(lambda params: 1 / (next(calls) == 4))
    assert [trial.value for trial in tuner.trials] == [None] * 4 + [1] + [None] * 3
    assert tuner.trials[0].reason == "ZeroDivisionError: division by zero"


def test_if_every_initial_trial_raises_it_stops_with_the_first_exception():
    tuner, calls = quick(), itertools.count()
    with pytest.raises(fb.FedBoTorchError, match="first KeyError: 0") as caught:
        tuner.optimize(lambda params: params[next(calls)])
    assert (caught.value.__cause__.args, len(caught.value.result)) == ((0,), 5)
    assert (tuner.trials, tuner.remaining) == ([], 8)
    tuner.optimize(train)
    assert tuner.best.id >= 5


@pytest.mark.parametrize("method", ["shared-prior", "fts-de"])
@pytest.mark.parametrize("scores", [[], [1.0], [None, None], [2.0] * 3])
def test_little_to_learn_from_gives_a_valid_update_and_suggestion(method, scores):
    tuner = quick(method=method, space=MIXED, initial=1)
    for score in scores:
        tuner.tell(tuner.ask(), score)
    assert fb.Server(tuner.federation).submit(tuner.update(0, early=True))
    tuner.federation.space.encode(tuner.ask().params)


def test_an_update_covers_the_finished_trials_and_a_retry_is_identical(tmp_path):
    terms = federation()
    tuner = fb.Tuner(terms, "oslo", storage=tmp_path / "a.db")
    tuner.optimize(train, until=3)
    tuner.ask()
    update = tuner.update(1, early=True)
    X = terms.space.encode([trial.params for trial in tuner.trials])
    Y = -X.new_tensor([[trial.value] for trial in tuner.trials])
    assert torch.allclose(update.vector, terms.update("oslo", 1, X, Y).vector)
    tuner.optimize(train, until=5)
    reopened = fb.Tuner.open(tmp_path / "a.db")
    assert reopened.update(1) == update
    assert [(sent.update, sent.trials) for sent in reopened.sent()] == [(update, 3)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fingerprint": federation(name="other").fingerprint}, "another federation"),
        ({"round": 3}, "no round 3: this federation's last is round 2"),
        ({"vectors": torch.zeros(2, 5)}, r"shape \(2, 6\)"),
        ({"vectors": torch.full((2, 6), math.nan)}, "finite"),
        ({"vectors": torch.zeros(2, 6)}, "a different broadcast for round 0"),
    ],
)
def test_a_wrong_broadcast_is_refused(changes, message):
    tuner = fb.Tuner(federation(), "oslo")
    tuner.receive(broadcast := fb.Server(tuner.federation).release(0, min_updates=0))
    with pytest.raises(fb.FedBoTorchError, match=message):
        tuner.receive(dataclasses.replace(broadcast, **changes))
    assert tuner.broadcasts == [broadcast]


def test_an_interrupt_loses_nothing_and_its_trial_is_run_again(storage):
    tuner, seen = quick(storage), []

    def interrupted(params):
        seen.append(params)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return 1.0

    with pytest.raises(KeyboardInterrupt):
        tuner.optimize(interrupted)
    assert (len(tuner.trials), [trial.id for trial in tuner.pending]) == (2, [2])
    tuner.optimize(interrupted, until=2)
    tuner.optimize(interrupted)
    assert (len(seen), seen[3], tuner.pending) == (9, seen[2], [])


def test_optimize_takes_a_dead_workers_trial_and_no_other(tmp_path):
    path = tmp_path / "a.db"
    alive = quick(path)
    held, dropped, outside = alive.ask(), quick(path).ask(), quick(path).ask_detached()
    tuner = quick(path)
    assert tuner.pending == [held, dropped, outside]
    tuner.optimize(train)
    assert tuner.pending == [held, outside]
    assert (len(tuner.trials), tuner.trials[0].params) == (6, dropped.params)


def test_a_trial_told_by_another_while_it_runs_keeps_that_score():
    tuner = quick(trials=1)
    tuner.optimize(lambda params: tuner.tell(0, 1.0).value + 1)
    assert [trial.value for trial in tuner.trials] == [1]


def test_threads_get_different_points_within_one_budget(storage):
    shared, seen, together = quick(storage, trials=12), [], threading.Barrier(4)

    def slow(params):
        seen.append(params)
        together.wait(timeout=60)
        return train(params)

    def work(number):
        own_tuner = storage is not None and number % 2
        (quick(storage, trials=12) if own_tuner else shared).optimize(slow)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (len(seen), distinct(shared.trials)) == (12, 12)
    assert all(trial.value == train(trial.params) for trial in shared.trials)


def test_a_pickled_tuner_is_another_worker_on_its_file(tmp_path):
    tuner = quick(tmp_path / "a.db")
    trial = pickle.loads(pickle.dumps(tuner)).ask()
    assert tuner.pending == [trial]
    with pytest.raises(fb.FedBoTorchError, match="storage"):
        pickle.dumps(quick())


def test_workers_agree_on_the_model_whatever_the_order_of_finishing(tmp_path):
    path = tmp_path / "a.db"
    tuner = quick(path, method="alone", trials=12)
    for _ in range(3):
        for trial in [tuner.ask() for _ in range(3)][::-1]:
            tuner.tell(trial, train(trial.params))
    tuner.abandon(trial := tuner.ask())
    assert fb.Tuner.open(path).ask().params == trial.params
