"""Real processes on real files, killed with SIGKILL."""

import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import pytest
import torch

import fedbotorch as fb
from fedbotorch.tuner.workers import Workers
from tests import training
from tests.formats.later_release import die_before_statement
from tests.helpers import bowl
from tests.parties import campaign, federation, stored_parties, train

pytestmark = [
    pytest.mark.processes,
    pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL"),
]


@pytest.fixture
def start():
    """Start a function in a process, forked from one that has loaded torch."""
    context, started = multiprocessing.get_context("forkserver"), []
    modules = ["tuner", "server", "formats.message_schema"]
    context.set_forkserver_preload(
        ["pytest", "sympy", *(f"fedbotorch.{module}" for module in modules)]
    )

    def start(function, *args):
        started.append(context.Process(target=function, args=args))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


def note(log, entry):
    with log.open("a") as file:
        file.write(json.dumps(entry) + "\n")


def notes(log):
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [json.loads(line) for line in lines]


def wait_for(log, count, process):
    deadline = time.monotonic() + 120
    while len(notes(log)) < count and process.is_alive():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def whole_campaign(method, folder, log):
    torch.set_num_threads(1)

    def objective(site, params):
        note(log, [site, params])
        return bowl(site, params)

    campaign(
        *stored_parties(federation(method=method), folder, insecure_seed=5), objective
    )


@pytest.mark.parametrize("method", ["shared-prior", "fts-de"])
def test_a_run_killed_at_random_equals_an_uninterrupted_one(start, tmp_path, method):
    terms, chance = federation(method=method), random.Random(0)
    for life in range(100):
        log = tmp_path / f"{life}.log"
        process = start(whole_campaign, method, tmp_path, log)
        wait_for(log, 1, process)
        time.sleep(chance.uniform(0, 0.02 * (1 + life)))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        tuners, server = stored_parties(terms, tmp_path)
        told = [[tuner.site, t.params] for tuner in tuners for t in tuner.trials]
        assert all(call in told for call in notes(log)[:-1])
        if process.exitcode == 0:
            break
    assert process.exitcode == 0
    assert life >= 2
    calm = fb.Server(terms, insecure_seed=5)
    expected = campaign([fb.Tuner(terms, site) for site in terms.sites], calm)
    assert {tuner.site: tuner.trials for tuner in tuners} == expected
    assert server.broadcasts == calm.broadcasts
    assert len(server.ledger.entries()) == len(terms.schedule)
    assert not list(tmp_path.glob("*-worker-*"))


def release_round(folder):
    ledger = fb.Ledger(folder / "ledger.db", delta=1e-5)
    server = fb.Server(federation(), storage=folder / "server.db", ledger=ledger)
    return server, server.release(
        0, [fb.Update(site="oslo", round=0, vector=torch.ones(6))]
    )


def release_until_killed(folder, statements):
    die_before_statement(statements)
    release_round(folder)


def test_a_server_killed_at_any_statement_spends_once(start, tmp_path):
    states = set()
    for statements in itertools.count():
        (folder := tmp_path / str(statements)).mkdir()
        process = start(release_until_killed, folder, statements)
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        charged = fb.Ledger(folder / "ledger.db", delta=1e-5).entries()
        # A server that finds its ledger refills its store from it.
        away = (folder / "ledger.db").rename(folder / "away.db")
        stored = fb.Server(federation(), storage=folder / "server.db").broadcasts
        away.rename(folder / "ledger.db")
        states.add((len(charged), len(stored)))
        with fb.Ledger(folder / "ledger.db")._store.reading() as db:
            sealed = db.execute("SELECT vectors FROM releases").fetchall()
        server, broadcast = release_round(folder)
        assert sealed in ([], [(broadcast.vectors.numpy().tobytes(),)])
        assert stored in ([], [broadcast])
        assert len(server.ledger.entries()) == 1
        if process.exitcode == 0:
            break
    # Charged and not yet stored is reached; stored and not charged never is.
    assert states == {(0, 0), (1, 0), (1, 1)}


def racing_server(folder, log):
    note(log, release_round(folder)[1].to_json())


def test_server_processes_on_one_file_give_one_broadcast(start, tmp_path):
    for process in [start(racing_server, tmp_path, tmp_path / "log") for _ in range(4)]:
        process.join()
    server, broadcast = release_round(tmp_path)
    assert notes(tmp_path / "log") == [broadcast.to_json()] * 4
    assert len(server.ledger.entries()) == 1


def work(path, log, together, seconds=0.0):
    torch.set_num_threads(1)

    def objective(params):
        note(log, params)
        while len(notes(log)) < together:
            time.sleep(0.01)
        time.sleep(seconds)
        return train(params)

    tuner_on(path).optimize(objective)


def tuner_on(path):
    return fb.Tuner(federation(method="alone", trials=12), "oslo", storage=path)


def test_worker_processes_get_different_points_within_one_budget(start, tmp_path):
    path, log = tmp_path / "oslo.db", tmp_path / "log"
    for process in [start(work, path, log, 3) for _ in range(3)]:
        process.join()
        assert process.exitcode == 0
    trials = tuner_on(path).trials
    assert len(notes(log)) == len({tuple(t.params.values()) for t in trials}) == 12
    assert all(trial.value == train(trial.params) for trial in trials)


def test_a_workers_trial_is_its_own_until_it_dies(start, tmp_path):
    path, log = tmp_path / "oslo.db", tmp_path / "log"
    process = start(work, path, log, 1, 600)
    wait_for(log, 1, process)
    tuner = tuner_on(path)
    tuner.optimize(train)
    assert [trial.params for trial in tuner.pending] == notes(log)
    process.kill()
    process.join()
    tuner.optimize(train)
    assert (len(tuner.trials), tuner.trials[0].params) == (12, notes(log)[0])


def killed_in_training(path, after):
    count = itertools.count()

    def objective(params):
        for score in training.train(params):
            if next(count) == after:
                os.kill(os.getpid(), signal.SIGKILL)
            yield score

    fb.Tuner(training.federation(), "oslo", storage=path).optimize(objective)


def test_a_kill_in_mid_training_loses_no_step_and_pays_for_none_twice(start, tmp_path):
    path, terms = tmp_path / "oslo.db", training.federation()
    (process := start(killed_in_training, path, 13)).join()
    assert process.exitcode == -signal.SIGKILL
    resumed = fb.Tuner(terms, "oslo", storage=path)
    assert [len(trial.curve) for trial in resumed.pending] == [5]
    resumed.optimize(training.train)
    (undisturbed := fb.Tuner(terms, "oslo")).optimize(training.train)
    assert resumed.trials == undisturbed.trials


@pytest.mark.processes
def test_a_forked_child_neither_ends_its_parents_worker_nor_keeps_it_alive(tmp_path):
    program = """
import os, pathlib, sys
from fedbotorch.tuner.workers import Workers
worker = Workers(pathlib.Path(sys.argv[1])).start()
if os.fork() == 0:
    sys.exit()
os.wait()
if os.fork() == 0:
    print(worker.name, flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", program, tmp_path / "site.db"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as parent:
        name, workers = parent.stdout.readline().strip(), Workers(tmp_path / "site.db")
        assert workers.alive() == {name}
        parent.kill()
        parent.wait()
        assert workers.alive() == set()


def work_unless_deadly(path, log):
    def objective(params):
        note(log, params["x"])
        return os._exit(9) if params["x"] == 0.25 else train(params)

    fb.Tuner.open(path).optimize(objective)


def test_a_setting_that_kills_its_process_is_retried_once(start, tmp_path):
    path, log = tmp_path / "oslo.db", tmp_path / "log"
    (tuner := fb.Tuner(federation(method="random"), "oslo", storage=path)).enqueue(
        {"x": 0.25}
    )
    codes = []
    for _ in range(3):
        (process := start(work_unless_deadly, path, log)).join()
        codes.append(process.exitcode)
    assert (codes, notes(log).count(0.25)) == ([9, 9, 0], 2)
    assert [trial.state for trial in tuner.trials] == ["failed"] + 7 * ["complete"]
    assert "its process died" in tuner.trials[0].reason


def resuming(path, until=None, statements=None, calls=None):
    """Die before a statement of the store's, or before or after a numbered report."""
    if statements is not None:
        die_before_statement(statements)
    count = itertools.count()

    def moment():
        if next(count) == calls:
            os.kill(os.getpid(), signal.SIGKILL)

    def objective(params, trial):
        for step, loss in list(enumerate(training.train(params), 1))[trial.step :]:
            moment()
            goes_on = trial.report(step, loss)
            note(path.with_name("log"), [trial.number, step])
            moment()
            if not goes_on:
                break
        (trial.directory / "model").touch()

    tuner = fb.Tuner(
        training.federation(trials=2, method="random"), "oslo", storage=path
    )
    tuner.optimize(objective, until=until, resume=True)
    return tuner


@pytest.mark.parametrize("kind", ["statements", "calls"])
def test_a_kill_at_any_moment_of_a_pause_or_resume_changes_nothing(
    start, tmp_path, kind
):
    (before := tmp_path / "before").mkdir()
    resuming(before / "oslo.db", until=7 / 9)
    calm = resuming(shutil.copytree(before, tmp_path / "calm") / "oslo.db").trials
    assert [t.state for t in calm].count("paused") == 7
    for moment in itertools.count():
        path = shutil.copytree(before, tmp_path / str(moment)) / "oslo.db"
        # Most statements are those of one report after another.
        moments = (moment * 3, None) if kind == "statements" else (None, moment)
        (process := start(resuming, path, None, *moments)).join()
        assert process.exitcode in (0, -signal.SIGKILL)
        tuner = resuming(path)
        assert tuner.trials == calm
        assert (tuner.best.directory / "model").exists()
        trained = list(map(tuple, notes(path.with_name("log"))))
        assert len(trained) == len(set(trained))
        if process.exitcode == 0:
            break
    assert moment > 15


def chatty(path):
    def objective(params, trial):
        for step in range(trial.step + 1, 501):
            trial.set_score(-step)
            trial.report(step, {"value": 1 / step, "step": step})
        os.kill(os.getpid(), signal.SIGKILL)

    fb.Tuner.open(path).optimize(objective, resume=True)


def test_a_kill_loses_none_of_many_quick_reports(start, tmp_path):
    path, seen = tmp_path / "oslo.db", []
    tuner = fb.Tuner(training.federation(trials=1, steps=900), "oslo", storage=path)
    start(chatty, path).join()
    tuner.optimize(lambda p, trial: seen.append(trial.step), resume=True, until=0.1)
    assert (seen, tuner.best.value, tuner.best.metrics["step"]) == ([500], -500, 500)
    assert tuner.best.curve == [1 / step for step in range(1, 501)]
    assert not list(tmp_path.rglob("*.backlog"))
