"""Opening the three kinds of SQLite file."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import fedbotorch as fb
from fedbotorch.formats import store
from tests.parties import federation

OPEN = {
    "tuner store": lambda path: fb.Tuner(federation(), "oslo", storage=path),
    "server store": lambda path: fb.Server(federation(), storage=path),
    "ledger": lambda path: fb.Ledger(path, delta=1e-5),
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

    def test_a_truncated_file_is_refused(self, kind, path):
        OPEN[kind](path)
        path.write_bytes(path.read_bytes()[:5000])
        assert_refused_untouched(OPEN[kind], path, "malformed")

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
tuner.update(0)
assert tuner.federation.noise_multiplier == {terms.noise_multiplier!r}
assert "opacus" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)
