"""Opening each kind of SQLite file."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import networkx as nx
import pytest

import fedbotorch as fb
from fedbotorch.formats import store
from tests.formats.disks import full_disk
from tests.parties import federation
from tests.secure.parties import KEYS, federation_of

OPEN = {
    "tuner store": lambda path: fb.Tuner(federation(), "oslo", storage=path),
    "server store": lambda path: fb.Server(federation(), storage=path),
    "ledger": lambda path: fb.Ledger(path, delta=1e-5),
    "agent store": lambda path: fb.bandits.Agent(
        nx.path_graph(2), 0, 2, horizon=10, epsilon=1.0, storage=path
    ),
    "holder store": lambda path: fb.secure.Holder(
        federation_of(), "bank", KEYS["bank"], storage=path
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)


def assert_refused_untouched(opener, path, message):
    before = path.read_bytes()
    with pytest.raises(fb.FedBoTorchError, match=message) as caught:
        opener(path)
    assert path.name in str(caught.value)
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", OPEN)
class TestEachKind:
    def test_another_kind_is_named(self, kind, path):
        OPEN[kind](path)
        assert store.kind_of(path) == kind
        for other in OPEN.keys() - {kind}:
            assert_refused_untouched(OPEN[other], path, f"is a {kind}, not a {other}")

    def test_a_newer_version_is_refused(self, kind, path):
        OPEN[kind](path)
        execute(path, "PRAGMA user_version = 99")
        assert_refused_untouched(OPEN[kind], path, "format version 99.*upgrade")

    def test_another_programs_database_is_refused(self, kind, path):
        execute(path, "CREATE TABLE studies (name)")
        assert_refused_untouched(OPEN[kind], path, "not a store that fedbotorch made")

    @pytest.mark.parametrize("text", ["x", "lr,value\n0.1,0.5\n"])
    def test_another_file_is_refused(self, kind, path, text):
        path.write_text(text)
        assert_refused_untouched(OPEN[kind], path, "not a")

    @pytest.mark.parametrize("size", [0, 1, 50, 100, 1024, 4096, 5000, -4096, -1])
    def test_a_truncated_file_is_refused(self, kind, path, size):
        OPEN[kind](path)
        path.write_bytes(path.read_bytes()[:size])
        assert_refused_untouched(OPEN[kind], path, "is damaged")

    def test_a_deleted_stores_journal_does_not_reach_a_new_one(self, kind, path):
        fb.Ledger(old := path.with_name("old.db"), delta=1e-5)
        with closing(sqlite3.connect(old, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("BEGIN")
            db.execute("DELETE FROM facts")
            shutil.copy(f"{old}-journal", f"{path}-journal")
        OPEN[kind](path)
        OPEN[kind](path)

    def test_a_full_disk_is_named_and_leaves_no_file(self, kind, path):
        with full_disk(), pytest.raises(fb.FedBoTorchError, match="the disk is full"):
            OPEN[kind](path)
        assert not list(path.parent.iterdir())

    def test_a_missing_folder_is_named(self, kind, path):
        with pytest.raises(fb.FedBoTorchError, match="no folder"):
            OPEN[kind](path / "a.db")

    @pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions")
    def test_only_its_owner_can_read_it(self, kind, path):
        OPEN[kind](path)
        assert path.stat().st_mode & 0o077 == 0


def test_another_federations_or_sites_store_is_refused(path):
    fb.Tuner(federation(), "oslo", storage=path)
    other = federation(seed=1, name="b")
    assert_refused_untouched(
        lambda p: fb.Tuner(other, "oslo", storage=p), path, "differs in name, seed"
    )
    assert_refused_untouched(
        lambda p: fb.Tuner(federation(), "lyon", storage=p), path, "site 'oslo', not"
    )


@pytest.mark.parametrize("party", [fb.Tuner, fb.Server])
def test_opening_by_path_makes_no_file(party, path):
    with pytest.raises(fb.FedBoTorchError, match="does not exist"):
        party.open(path)
    assert not path.exists()


def test_a_store_emptied_in_use_is_refused(path):
    ledger = fb.Ledger(path, epsilon=5, delta=1e-5)
    path.write_bytes(b"")
    for use in (lambda p: ledger.spent, fb.Ledger, fb.Tuner.open, fb.Server.open):
        assert_refused_untouched(use, path, "is damaged: it is empty")


def test_a_store_that_cannot_grow_says_that_the_disk_is_full(path):
    def fill():
        with fb.Ledger(path, delta=1e-5)._store.writing() as db:
            db.execute("PRAGMA max_page_count = 1")
            store.set_facts(db, padding="x" * 10**5)

    with pytest.raises(fb.FedBoTorchError, match=r"store\.db: the disk is full$"):
        fill()


def test_a_store_deleted_in_use_is_not_silently_begun_again(path):
    server = fb.Server(federation(), storage=path)
    path.unlink()
    with pytest.raises(fb.FedBoTorchError, match="cannot use"):
        server.release(0)


@pytest.mark.processes
def test_a_site_and_the_messages_load_no_more_than_they_need(path):
    terms = federation(privacy=fb.Privacy(epsilon=3, delta=1e-5))
    fb.Tuner(terms, "oslo", storage=path)
    program = f"""
import sys, fedbotorch as fb, fedbotorch.formats.store
fb.Update, fb.Trial
assert not {{"torch", "pydantic"}} & set(sys.modules)
tuner = fb.Tuner.open(sys.argv[1])
tuner.tell(tuner.ask(), 1.0)
assert tuner.federation.noise_multiplier == {terms.noise_multiplier!r}
assert "opacus" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_no_statement_needs_a_later_sqlite_than_3_34():
    later = r"ON CONFLICT DO UPDATE|RETURNING|DROP COLUMN|MATERIALIZED|\) STRICT|->>"
    for source in Path(fb.__file__).parent.rglob("*.py"):
        assert not re.search(later, source.read_text("utf-8")), source
