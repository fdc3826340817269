import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import fedbotorch as fb
from tests.helpers import PRIVACY, run
from tests.manual import blocks, execute
from tests.simulation.worker_objectives import (
    Killer,
    always_raises,
    awkward,
    slope,
)

SPAWN = multiprocessing.get_context("spawn")
SITES, TRIALS = 6, 8
processes = pytest.mark.processes


def simulated(objective, executor=None, **options):
    options["executor"] = executor
    return run(
        "shared-prior",
        objective,
        sites=SITES,
        trials=TRIALS,
        options=options,
        privacy=PRIVACY,
    )


def assert_same(result, expected):
    assert result.trials == expected.trials
    assert result.broadcasts == expected.broadcasts


@pytest.fixture(scope="module")
def serial():
    return simulated(slope)


@contextmanager
def dask_client(allowed_failures=3):
    import dask
    from distributed import Client, LocalCluster

    settings = {
        "distributed.scheduler.allowed-failures": allowed_failures,
        # On a busy machine a restart outlasts the default, and the worker is dropped.
        "distributed.deploy.lost-worker-timeout": "10 minutes",
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # The scheduler's HTTP routes would otherwise take a fixed, public port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def engine(name):
    if name == "threads":
        with ThreadPoolExecutor(3) as pool:
            yield pool
    elif name == "processes":
        with ProcessPoolExecutor(2, SPAWN) as pool:
            yield pool
    else:
        # With no retries of its own, Dask also fails the tasks that only waited.
        with dask_client(0 if "no retries" in name else 3) as client:
            yield client.get_executor(pure="pure" in name)


def engines(*names):
    marked = [pytest.param(n, marks=[processes] * (n != "threads")) for n in names]
    return pytest.mark.parametrize("name", marked)


@engines("threads", "processes", "dask")
def test_an_executor_changes_nothing(name, serial):
    expected = simulated(awkward)
    reasons = " ".join(t.reason or "" for ts in expected.trials.values() for t in ts)
    assert all(word in reasons for word in ("TwoArguments", "own pool", "None"))
    with engine(name) as executor:
        assert_same(simulated(slope, executor), serial)
        assert_same(simulated(awkward, executor), expected)
        with pytest.raises(fb.FedBoTorchError, match="site '0'") as caught:
            simulated(always_raises, executor)
    assert repr(caught.value.__cause__) == "KeyError('0')"
    assert "in always_raises" in "".join(traceback.format_exception(caught.value))


def test_the_order_of_finishing_changes_nothing_and_progress_follows_it(serial):
    turns = [threading.Semaphore(0) for _ in range(SITES)]
    turns[-1].release()

    def in_reverse(site, params):
        assert turns[int(site)].acquire(timeout=30)
        return slope(site, params)

    def next_turn(done, total):
        turns[-1 - done % SITES].release()

    with ThreadPoolExecutor(SITES) as pool:
        assert_same(simulated(in_reverse, pool, progress=next_turn), serial)


@engines("dask", "dask, no retries", "dask, no retries, pure")
def test_a_killed_worker_costs_no_trial(name, serial, tmp_path):
    killer = Killer(tmp_path, ("1", serial.trials["1"][5].params))
    with engine(name) as executor:
        assert_same(simulated(killer, executor), serial)
    assert killer.count("death") == 1
    # Only what the two workers held, or had just finished, ran twice.
    assert 1 <= killer.count("call") - SITES * TRIALS <= SITES


@engines("dask, no retries")
def test_a_trial_that_always_kills_its_worker_fails_alone(name, serial, tmp_path):
    fatal = ("0", serial.trials["0"][2].params)
    expected = simulated(lambda *job: None if job == fatal else slope(*job))
    killer = Killer(tmp_path, fatal, times=100)
    with engine(name) as executor:
        result = simulated(killer, executor)
    failed = [t for ts in result.trials.values() for t in ts if t.state == "failed"]
    assert [(t.params, "worker died" in t.reason) for t in failed] == [(fatal[1], True)]
    assert result.values.nan_to_num(-1).equal(expected.values.nan_to_num(-1))
    assert result.broadcasts == expected.broadcasts
    assert killer.count("death") == 2


@processes
def test_a_result_that_dask_loses_while_fetching_it_costs_no_trial(serial, monkeypatch):
    from distributed import Future

    fetch = Future._result

    async def fetch_and_lose(future, **options):
        result = await fetch(future, **options)
        monkeypatch.undo()
        future._state.lose()
        return result

    with engine("dask") as executor:
        monkeypatch.setattr(Future, "_result", fetch_and_lose)
        assert_same(simulated(slope, executor), serial)
    assert Future._result is fetch


@processes
def test_the_manuals_dask_example_runs(serial):
    (code,) = blocks("simulating.md", "py")
    with dask_client() as client:
        names = execute(
            code,
            fb=fb,
            federation=serial.federation,
            objective=slope,
            scheduler_address=client.scheduler.address,
        )
    assert_same(names["result"], serial)


@processes
def test_dask_reuses_no_result_even_if_told_that_calls_are_pure(tmp_path):
    single = fb.SearchSpace({"x": fb.Choice([0.5]), "y": fb.Choice([0.5])})
    counter = Killer(tmp_path)
    with dask_client() as client:
        executor = client.get_executor(pure=True)
        # Dask reuses a result for as long as anyone holds a future of it.
        held, submit = [], client.submit
        client.submit = lambda *a, **k: held.append(submit(*a, **k)) or held[-1]
        run("random", counter, single, 2, 5, options={"executor": executor})
    assert counter.count("call") == 10


@processes
def test_workers_that_cannot_start_stop_the_run_and_fail_no_trial():
    with (
        ProcessPoolExecutor(2, SPAWN, os._exit, (1,)) as pool,
        pytest.raises(fb.FedBoTorchError, match="die before they run") as caught,
    ):
        simulated(slope, pool)
    assert not any(caught.value.result.trials.values())


@processes
def test_an_objective_that_cannot_be_pickled_stops_the_run_and_fails_no_trial():
    with (
        ProcessPoolExecutor(1, SPAWN) as pool,
        pytest.raises(fb.FedBoTorchError, match=r"executor.*(pickle|local)") as caught,
    ):
        simulated(lambda site, params: 0.0, pool)
    assert not any(caught.value.result.trials.values())


@processes
def test_a_pool_that_loses_a_worker_stops_with_the_finished_trials(serial, tmp_path):
    killer = Killer(tmp_path, ("2", serial.trials["2"][3].params))
    with (
        ProcessPoolExecutor(1, SPAWN) as pool,
        pytest.raises(fb.FedBoTorchError, match=r"BrokenProcessPool.*Dask") as caught,
    ):
        simulated(killer, pool)
    assert caught.value.result.trials == {
        site: trials[: 4 if site < "2" else 3] for site, trials in serial.trials.items()
    }


def test_an_executor_that_is_shut_down_marks_no_trial_as_failed(serial):
    has_stopped = threading.Event()

    def objective(site, params):
        if params == serial.trials["1"][2].params:
            assert has_stopped.wait(30)
        return slope(site, params)

    def stop(done, total):
        if done == 2 * SITES + 1:
            pool.shutdown(wait=False, cancel_futures=True)
            has_stopped.set()

    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises(fb.FedBoTorchError, match="executor") as caught,
    ):
        simulated(objective, pool, progress=stop)
    kept = caught.value.result.trials
    assert [len(kept[site]) for site in "0234"] == [3, 2, 2, 2]
    assert all(kept[site] == serial.trials[site][: len(kept[site])] for site in kept)


@processes
def test_a_worker_need_not_import_torch():
    code = "import sys, fedbotorch.simulation.job; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
