"""A board that is honest, hostile, slow or away."""

import json
import os
import pickle
import shutil
import threading
from dataclasses import replace

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import fedbotorch as fb
from fedbotorch.board import sync
from tests.board.sites import NAMES, file_of, terms, train, tuned, voters
from tests.cli.commands import cli, data, in_an_empty_folder  # noqa: F401


@pytest.fixture
def board(tmp_path):
    return tmp_path / "board"


def read(board, federation):
    reader = fb.Board(board)
    return reader.read(federation), reader.skipped


def other_choice(ballot):
    return replace(ballot, choice=(ballot.choice + 1) % 3)


def test_optimize_trains_votes_and_reads(board):
    federation = terms()
    tuners = [tuned(federation, site, board) for site in NAMES]
    assert [len(voters(tuner)) for tuner in tuners] == [1, 2, 3]
    ballots, skipped = read(board, federation)
    assert (ballots, skipped) == ([tuner.ballot for tuner in tuners[::-1]], {})
    assert tuners[0].sync() == sync.SyncStatus(ballots=3, published=True)
    assert tuners[0].status()["ballots"] == 3
    assert tuners[0].ledger().spent == 1e-3


@pytest.mark.parametrize("url", ["memory://{}/board", "file://{}/board"])
def test_any_url_will_do(tmp_path, url):
    url = url.format(tmp_path)
    assert [len(voters(tuned(terms(), site, url))) for site in NAMES] == [1, 2, 3]


def test_ask_and_tell_vote_only_once_the_public_settings_are_told(board):
    tuner = fb.Tuner(terms(trials=6), "oslo", board=board)
    trials = [tuner.ask() for _ in range(4)]
    for trial in trials[1:]:
        tuner.tell(trial, train(trial.params))
    assert not tuner.sync().published
    assert tuner.ballot is None
    tuner.tell(trials[0], None)
    tuner.ask()
    assert read(board, tuner.federation)[0] == [tuner.ballot]


def test_a_short_budget_votes_on_what_it_has(board):
    assert tuned(terms(), "oslo", board, trials=2).sync().published


def test_a_broken_script_does_not_spend_the_vote(board):
    tuner = fb.Tuner(terms(trials=8), "oslo", board=board)
    with pytest.raises(fb.FedBoTorchError, match="ZeroDivisionError"):
        tuner.optimize(lambda params: 1 / 0)
    assert not tuner.sync().published
    tuner.optimize(train, until=3)
    assert tuner.sync().published


def test_the_shell_publishes_from_the_one_machine_that_reaches_the_board(board):
    federation = terms()
    tuned(federation, "lyon", board)
    tuner = fb.Tuner(federation, "oslo", storage="oslo.db")
    assert "is not due yet" in cli("site sync oslo.db board").stderr
    tuner.optimize(train, until=2)
    trial = data("site ask oslo.db")["id"]
    assert "run `site sync`" in cli(f"site tell oslo.db {trial} 1").stderr
    assert "does not exist" in cli("site sync oslo.db no/board", 2).stderr
    found = {"ballots": 2, "published": True, "skipped": {}, "problem": None}
    assert data("site sync oslo.db board") == found
    assert voters(tuner) == ["lyon", "oslo"]
    assert "2 read; this site has voted" in cli("site status oslo.db").stdout


def test_a_late_site_keeps_every_ballot_and_store_valid(board):
    first = tuned(terms(), "oslo", board, storage="oslo.db")
    grown = terms(["bern", *NAMES])
    assert voters(tuned(grown, "bern", board)) == ["bern", "oslo"]
    assert "not from a site on the roster" in str(first.sync().skipped)
    again = fb.Tuner(grown, "oslo", storage="oslo.db", board=board)
    assert again.sync() == sync.SyncStatus(ballots=2, published=True)
    assert (again.ballot, again.trials) == (first.ballot, first.trials)
    assert fb.Tuner.open("oslo.db").federation == grown


def edited(text, **changes):
    return json.dumps(json.loads(text) | changes)


BAD_FILES = {
    "half-written": (lambda text: text[:90], "cannot read the ballot"),
    "empty": (lambda text: "", "empty"),
    "oversized": (lambda text: text + " " * 10**6, "too large"),
    "nested": (lambda text: "[" * 5_000, "cannot read the ballot"),
    "no object": (lambda text: "7", "cannot read the ballot"),
    "foreign": (lambda text: edited(text, fingerprint="0" * 64), "another federation"),
    "off the roster": (lambda text: edited(text, site="\x1b[2Jrome"), "roster"),
    "another's name": (lambda text: edited(text, site="graz"), "was due"),
    "own settings": (lambda text: edited(text, settings=[{"x": 1}] * 3), "was due"),
    "odd settings": (lambda text: edited(text, settings=[[], 1, None]), "settings"),
    "choice": (lambda text: edited(text, choice=3), "choice"),
    "weight": (lambda text: edited(text, epsilon=99), "epsilon"),
    "later version": (lambda text: edited(text, version=99), "version"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_skipped_and_named(board, caplog, kind):
    federation, (damage, reason) = terms(trials=3), BAD_FILES[kind]
    tuned(federation, "lyon", board)
    path = file_of(board, "lyon")
    path.write_text(damage(path.read_text()))
    tuner = tuned(federation, "oslo", board)
    assert voters(tuner) == ["oslo"]
    assert reason in tuner.sync().skipped[path.name]
    assert caplog.text.count(path.name) == 1
    assert "\x1b" not in caplog.text


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_what_is_no_ordinary_file_hides_no_ballot(board):
    ballot = tuned(federation := terms(), "lyon", board).ballot
    (board / "folder").mkdir()
    (board / "dangling").symlink_to("nowhere")
    (board / "loop").symlink_to("loop")
    os.mkfifo(board / "pipe")
    (board / ".DS_Store").write_bytes(b"\0")
    ballots, skipped = read(board, federation)
    assert ballots == [ballot]
    assert skipped.keys() == {"folder", "dangling", "loop", "pipe"}


def test_a_flood_of_files_hides_no_ballot(board, caplog):
    ballot = tuned(federation := terms(), "lyon", board).ballot
    for number in range(1_100):
        (board / f"a{number}").write_text("x")
    assert read(board, federation)[0] == [ballot]
    assert len(caplog.records) < 30


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_copy_that_an_editor_or_a_sync_client_saved_is_the_same_ballot(
    board, encoding
):
    ballot = tuned(federation := terms(), "lyon", board).ballot
    text = json.dumps(json.loads(ballot.to_json()), indent=4).replace("\n", "\r\n")
    (board / "ballot (conflicted copy).json").write_bytes(text.encode(encoding))
    assert read(board, federation) == ([ballot], {})
    file_of(board, "lyon").unlink()
    assert read(board, federation) == ([ballot], {})


def test_a_site_that_votes_twice_counts_once(board):
    ballot = tuned(federation := terms(), "lyon", board).ballot
    reader = tuned(federation, "oslo", board)
    (board / "a.json").write_text(other_choice(ballot).to_json())
    ballots, skipped = read(board, federation)
    assert (ballots[0], list(skipped)) == (ballot, ["a.json"])
    held = reader.broadcasts
    (board / "a.json").replace(file_of(board, "lyon"))
    reader.sync()
    assert reader.broadcasts == held


def test_with_keys_nobody_can_vote_for_another(board):
    keys = {name: fb.secure.Key.generate() for name in NAMES}
    federation = terms(keys={name: key.public for name, key in keys.items()})
    with pytest.raises(fb.FedBoTorchError, match="needs its secret key"):
        fb.Tuner(federation, "oslo", board=board)
    ballot = tuned(federation, "lyon", board, key=keys["lyon"]).ballot
    settings = federation.public_settings("oslo")
    forged = replace(ballot, site="oslo", settings=settings)
    (board / "forged.json").write_text(forged.to_json())
    (board / "unsigned.json").write_text(replace(forged, signature=b"").to_json())
    file_of(board, "lyon").write_text(other_choice(ballot).to_json())
    ballots, skipped = read(board, federation)
    assert (ballots, set(skipped.values())) == ([], {"its site has not signed it"})
    tuner = tuned(federation, "oslo", board, key=keys["oslo"])
    assert read(board, federation)[0] == [tuner.ballot]


def test_a_ballot_that_was_changed_on_the_board_is_reported(board):
    ballot = (tuner := tuned(terms(), "oslo", board)).ballot
    file_of(board, "oslo").write_text(other_choice(ballot).to_json())
    assert "has changed this site's ballot" in tuner.sync().problem
    assert tuner.ballot == ballot


@pytest.mark.parametrize("loss", ["file", "content", "folder"])
def test_a_lost_ballot_is_published_again(board, loss):
    tuner = tuned(terms(), "oslo", board)
    text = (path := file_of(board, "oslo")).read_text()
    path.write_text(text[:50])
    if loss != "content":
        path.unlink()
    if loss == "folder":
        board.rmdir()
        assert "does not exist" in tuner.sync().problem
        board.mkdir()
    assert tuner.sync().published
    assert path.read_text() == text


def test_a_board_that_is_away_delays_only_the_sharing(tmp_path, caplog):
    tuner = tuned(terms(), "oslo", tmp_path / "drive" / "board")
    assert (len(tuner.trials), tuner.ballot) == (4, None)
    assert caplog.text.count("sharing has a problem") == 1
    assert "does not exist" in tuner.status()["board"]["problem"]
    with pytest.raises(fb.FedBoTorchError, match="cannot use the board"):
        fb.Board(tmp_path / "drive" / "board").read(tuner.federation)
    (tmp_path / "drive").mkdir()
    assert tuner.sync() == sync.SyncStatus(ballots=1, published=True)


class Gated(LocalFileSystem):
    """A folder that answers only while its gate is open, and counts downloads."""

    protocol = ("gated", "file")
    gate, downloads = threading.Event(), []

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("gated://"))

    def ls(self, *arguments, **options):
        self.gate.wait()
        return super().ls(*arguments, **options)

    def cat_file(self, path, *arguments, **options):
        self.downloads.append(path)
        return super().cat_file(path, *arguments, **options)


@pytest.fixture
def gated(board):
    fsspec.register_implementation("gated", Gated, clobber=True)
    Gated.gate.clear()
    Gated.downloads.clear()
    yield f"gated://{board}"
    Gated.gate.set()


def test_a_board_that_hangs_holds_up_no_trial(board, gated, monkeypatch):
    tuned(federation := terms(), "lyon", board)
    tuner = fb.Tuner(federation, "oslo", board=gated)
    for _ in range(4):
        tuner.tell(trial := tuner.ask(), train(trial.params))
    with monkeypatch.context() as patch:
        patch.setattr(sync, "_TIMEOUT_SECONDS", 0.01)
        assert "has not answered" in tuner.sync().problem
    Gated.gate.set()
    assert tuner.sync() == sync.SyncStatus(ballots=2, published=True)


def test_an_unchanged_file_is_downloaded_once(board, gated):
    tuned(federation := terms(), "lyon", board)
    Gated.gate.set()
    assert tuned(federation, "oslo", gated).sync().ballots == 2
    assert len(Gated.downloads) == 2


def test_a_copy_of_a_tuner_keeps_its_board(board):
    tuner = fb.Tuner(terms(), "oslo", storage="oslo.db", board="board")
    copy = pickle.loads(pickle.dumps(tuner))
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    copy.optimize(train)
    assert read(board, tuner.federation)[0] == [tuner.ballot]


def test_what_cannot_be_a_board_is_refused_by_name(board):
    with pytest.raises(fb.FedBoTorchError, match="a board is for ballots"):
        fb.Tuner(terms(method="alone"), "oslo", board=board)
    with pytest.raises(fb.FedBoTorchError, match="cannot use a s4 board"):
        fb.Tuner(terms(), "oslo", board="s4://bucket")
    with pytest.raises(fb.FedBoTorchError, match="has no board"):
        fb.Tuner(terms(), "oslo").sync()
    shutil.copy(__file__, board)
    with pytest.raises(fb.FedBoTorchError, match="not a folder"):
        read(board, terms())
    assert "secret" not in repr(fb.Board("ftp://me:secret@localhost/board"))
