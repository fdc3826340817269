"""A new store appears whole, and once. These processes start without torch."""

import itertools
import multiprocessing
import os
import signal

import pytest

from fedbotorch.formats import checksums
from fedbotorch.formats.store import Layout, Store, fact, set_facts
from tests.formats.later_release import die_before_statement

LAYOUT = Layout("ledger", ("CREATE TABLE numbers (x)", checksums.STEP))
SPAWN = multiprocessing.get_context("spawn")


def count(path):
    with Store(path, LAYOUT).opening() as db:
        set_facts(db, count=(total := (fact(db, "count") or 0) + 1))
    return total


def count_together(paths, barrier):
    for path in paths:
        barrier.wait(60)
        count(path)


def count_until_killed(path, statements):
    die_before_statement(statements)
    count(path)


def test_a_refused_creation_leaves_no_file(tmp_path):
    with pytest.raises(KeyError), Store(tmp_path / "s.db", LAYOUT).opening():
        raise KeyError
    assert not list(tmp_path.iterdir())


@pytest.mark.processes
def test_processes_that_create_a_store_at_once_share_it(tmp_path):
    paths, barrier = [tmp_path / f"{n}.db" for n in range(20)], SPAWN.Barrier(4)
    workers = [
        SPAWN.Process(target=count_together, args=(paths, barrier)) for _ in range(4)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [count(path) for path in paths] == [5] * 20
    assert set(tmp_path.iterdir()) == set(paths)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.processes
def test_a_kill_during_creation_leaves_no_store(tmp_path):
    for statements in itertools.count():
        path = tmp_path / f"{statements}.db"
        process = SPAWN.Process(target=count_until_killed, args=(path, statements))
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        assert not path.exists()
        assert count(path) == 1
    assert statements > 5
