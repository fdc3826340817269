"""Every released store, taken through the steps of an imagined later release."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import fedbotorch as fb
from fedbotorch.bandits import storage
from fedbotorch.formats.store import Layout, Store, kind_of
from fedbotorch.privacy import ledger
from fedbotorch.secure import holder
from fedbotorch.server import server
from fedbotorch.tuner import layout as rows
from fedbotorch.tuner import tuner
from tests import parties
from tests.formats.later_release import STEPS, migrate_until_killed
from tests.helpers import SAMPLES

LAYOUTS = {m.LAYOUT.kind: m.LAYOUT for m in (rows, server, ledger, storage, holder)}
STORES = [str(path.relative_to(SAMPLES)) for path in sorted(SAMPLES.rglob("*.db"))]


def one_of_each_version():
    found = {}
    for name in STORES:
        # SQLite's header holds the format version and the kind of store.
        header = (SAMPLES / name).read_bytes()
        found[header[60:64], header[68:72]] = name
    return list(found.values())


@pytest.fixture(params=one_of_each_version())
def path(request, tmp_path):
    return shutil.copy(SAMPLES / request.param, tmp_path / "store.db")


each_store = pytest.mark.parametrize("path", STORES, indirect=True)


def layout_of(path, *more):
    layout = LAYOUTS[kind_of(path)]
    return replace(layout, steps=(*layout.steps, *more))


def opened(path, layout):
    with (store := Store(path, layout)).opening():
        return store


def query(path, statement):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


def version(path):
    return query(path, "PRAGMA user_version")[0][0]


def tables(path):
    names = query(path, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name: query(path, f"SELECT * FROM {name}") for (name,) in names}


def schema(path):
    rows = query(path, "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
    return version(path), sorted(" ".join(sql.split()) for (sql,) in rows)


def test_every_version_of_every_kind_has_a_sample():
    found = {(kind_of(SAMPLES / name), version(SAMPLES / name)) for name in STORES}
    for kind, layout in LAYOUTS.items():
        assert {(kind, n + 1) for n in range(layout.version)} <= found


@each_store
@pytest.mark.parametrize("more", [(), STEPS], ids=["today", "later"])
def test_a_released_store_ends_with_the_tables_of_a_new_one(path, more):
    layout = layout_of(path, *more)
    for each in (path, new := path.with_name("new.db")):
        opened(each, layout)
    assert schema(path) == schema(new)
    assert version(path) == layout.version


@each_store
def test_the_steps_run_once_and_in_order_and_keep_every_row(path):
    opened(path, layout_of(path))
    before = tables(path)
    # A release may be skipped, or not.
    for steps in (STEPS[:1], STEPS, STEPS):
        opened(path, layout_of(path, *steps))
    after = tables(path)
    assert len(after.pop("padding")) == 1
    assert after.pop("checksum") != before.pop("checksum")
    facts = [(name, value, len(value)) for name, value in before["facts"]]
    assert after == before | {"facts": facts}


def test_a_step_that_fails_undoes_the_steps_before_it(path):
    before = path.read_bytes()
    with pytest.raises(fb.FedBoTorchError, match=r"store\.db: no such table"):
        opened(path, layout_of(path, *STEPS, "DELETE FROM nowhere"))
    assert path.read_bytes() == before


def test_a_newer_releases_store_is_refused_by_name_and_left_untouched(path):
    layout = layout_of(path)
    in_use = opened(path, layout)
    opened(path, layout_of(path, *STEPS))
    before = path.read_bytes()
    message = rf"store\.db has format version {layout.version + len(STEPS)}.*upgrade"
    for transaction in (Store(path, layout).opening, in_use.reading, in_use.writing):
        with pytest.raises(fb.FedBoTorchError, match=message), transaction():
            pass
    assert path.read_bytes() == before


def test_an_old_backup_under_a_running_program_is_not_misread(path):
    backup = path.read_bytes()
    in_use = opened(path, layout_of(path, *STEPS))
    path.write_bytes(backup)
    with pytest.raises(fb.FedBoTorchError, match="open it again"), in_use.writing():
        pass


@pytest.mark.parametrize("number", [0, -1])
def test_a_version_that_never_was_is_refused(tmp_path, number):
    layout = Layout("ledger", ("",))
    opened(path := tmp_path / "store.db", layout)
    query(path, f"PRAGMA user_version = {number}")
    with pytest.raises(fb.FedBoTorchError, match="is damaged"):
        opened(path, layout)


def test_a_tuner_migrates_its_own_store_and_no_other(tmp_path, monkeypatch):
    folder = shutil.copytree(SAMPLES / "default-file-v1", tmp_path / "campaign")
    federation, path = (
        fb.Federation.load(folder / "federation.toml"),
        folder / "tuner.db",
    )
    trials = fb.Tuner(federation, "0", storage=path).trials
    before, later = path.read_bytes(), layout_of(path, "ALTER TABLE trials ADD colour")
    monkeypatch.setattr(tuner, "LAYOUT", later)
    with pytest.raises(fb.FedBoTorchError, match="belongs to site '0'"):
        fb.Tuner(federation, "1", storage=path)
    assert path.read_bytes() == before
    assert fb.Tuner(federation, "0", storage=path).trials == trials
    assert version(path) == later.version


def test_a_server_names_the_version_of_a_newer_ledger_and_spends_nothing(tmp_path):
    book, path = tmp_path / "ledger.db", tmp_path / "server.db"
    fb.Server(parties.federation(), storage=path, ledger=fb.Ledger(book, delta=1e-5))
    opened(book, layout_of(book, *STEPS))
    before = book.read_bytes(), path.read_bytes()
    with pytest.raises(fb.FedBoTorchError, match=r"ledger\.db has format version"):
        fb.Server(parties.federation(), storage=path).release(0)
    assert (book.read_bytes(), path.read_bytes()) == before


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.processes
def test_a_kill_at_any_statement_leaves_the_old_store_or_the_new(path):
    released = path.read_bytes()
    old, later = (version(path), tables(path)), layout_of(path, *STEPS)
    opened(path, later)
    new, was_half_written = (version(path), tables(path)), False
    for statements in itertools.count():
        path.write_bytes(released)
        process = multiprocessing.get_context("spawn").Process(
            target=migrate_until_killed, args=(path, later, statements)
        )
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        was_half_written |= path.read_bytes() != released
        assert (version(path), tables(path)) == old
        opened(path, later)
        assert (version(path), tables(path)) == new
    assert (version(path), tables(path)) == new
    assert was_half_written
