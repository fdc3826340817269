"""An update is final and costs privacy, so no slip may make one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fedbotorch as fb
from fedbotorch.errors import NotDue
from fedbotorch.secure import Key, SecureSum
from tests.helpers import SQUARE
from tests.parties import train

PRIVACY = fb.Privacy(epsilon=3, delta=1e-5)
KEYS = {name: Key.generate() for name in "ab"}


def federation(is_secure=False, method="shared-gp", **terms):
    public = {name: key.public for name, key in KEYS.items()}
    secure = SecureSum(sites=public, holders=public) if is_secure else None
    return fb.Federation(
        SQUARE, list(KEYS), 12, privacy=PRIVACY, method=method, secure=secure, **terms
    )


@pytest.fixture(params=["ballots", "trusted", "secure"])
def tuner(request, tmp_path):
    method = "ballots" if request.param == "ballots" else "shared-gp"
    terms = federation(request.param == "secure", method)
    key = terms.secure and KEYS["a"]
    return fb.Tuner(terms, "a", storage=tmp_path / "a.db", key=key)


def assert_refused(tuner, round_, message, **options):
    with pytest.raises(NotDue, match=message):
        tuner.update(round_, **options)
    assert (tuner.sent(), tuner.ledger().spent) == ([], 0)


@pytest.mark.parametrize("finished", [0, 2])
def test_an_update_before_the_initial_trials_is_refused(tuner, finished):
    tuner.optimize(train, until=finished)
    assert_refused(
        tuner, 0, f"due after 3 trials, and this site has finished {finished}"
    )
    tuner.optimize(train, until=3)
    assert tuner.update(0) == tuner.update(0)
    cost = 3 if tuner.federation.has_ballots else 1.62
    assert tuner.ledger().spent == pytest.approx(cost, abs=0.01)


def test_it_can_be_asked_for(tuner):
    assert tuner.update(0, early=True).round == 0


@pytest.mark.parametrize("tuner", ["trusted", "secure"], indirect=True)
def test_a_mistyped_round_is_refused(tuner):
    tuner.optimize(train, until=3)
    assert_refused(tuner, 2, "has not sent round 0")


def test_a_trial_that_is_still_out_holds_back_the_update(tuner):
    tuner.optimize(train, until=2)
    trial = tuner.ask()
    assert_refused(tuner, 0, "pending trials")
    tuner.tell(trial, 0.5)
    assert tuner.update(0).round == 0


def test_a_site_whose_trials_all_failed_still_sends(tuner):
    for _ in range(3):
        tuner.tell(tuner.ask(), None)
    assert fb.Server(tuner.federation).submit(tuner.update(0))


def test_a_site_whose_own_budget_ends_before_the_round_still_sends():
    (tuner := fb.Tuner(federation(), "a", trials=2)).optimize(train)
    assert tuner.update(2).vector.norm() == pytest.approx(1)
    (tuner := fb.Tuner(federation(method="ballots"), "a", trials=2)).optimize(train)
    assert fb.Server(tuner.federation).submit(tuner.update(0))


@pytest.mark.parametrize("early", [False, True])
def test_a_closed_round_is_not_charged(tmp_path, early):
    tuner = fb.Tuner(terms := federation(), "a", storage=tmp_path / "a.db")
    tuner.optimize(train, until=3)
    tuner.receive(fb.Server(terms).release(0, min_updates=0))
    assert_refused(tuner, 0, "round 0 is closed", early=early)


def test_a_loop_of_your_own_cannot_summarise_no_trials():
    with pytest.raises(fb.FedBoTorchError, match="number of points"):
        federation().update("a", 0, torch.empty(0, 2), torch.empty(0, 1))


@pytest.mark.parametrize(
    ("is_stored", "method", "trials"),
    [(False, "shared-gp", 3), (True, "shared-gp", 3), (True, "ballots", None)],
)
def test_a_spare_workers_update_waits_for_the_others_trials(
    tmp_path, is_stored, method, trials
):
    storage = tmp_path / "a.db" if is_stored else None
    first = fb.Tuner(federation(method=method), "a", storage=storage)
    spare = fb.Tuner.open(tmp_path / "a.db") if is_stored else first
    started, may_finish = threading.Barrier(4), threading.Event()

    def slow(params):
        started.wait(60)
        may_finish.wait(60)
        return train(params)

    def spare_work():
        spare.optimize(train, until=3)
        return spare.update(0)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            pool.submit(first.optimize, slow, until=3)
        started.wait(60)
        update = pool.submit(spare_work)
        with pytest.raises(TimeoutError):
            update.result(0.5)
        may_finish.set()
    assert [(s.update, s.trials) for s in first.sent()] == [(update.result(), trials)]


def test_the_status_says_what_the_site_waits_for():
    tuner, waits = fb.Tuner(terms := federation(), "a"), []
    for step in (
        lambda: None,
        lambda: tuner.optimize(train, until=3),
        lambda: tuner.update(0),
        lambda: tuner.receive(fb.Server(terms).release(0, [tuner.update(0)])),
    ):
        step()
        waits.append(tuner.status()["waiting_for"])
    broadcast = "the broadcast of round 0"
    assert waits == [None, f"{broadcast}, for which its update is due", broadcast, None]
