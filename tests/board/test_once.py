"""A site draws one ballot, whatever it loses."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import fedbotorch as fb
from fedbotorch.privacy import response
from tests.board.sites import file_of, terms, train, tuned
from tests.cli.commands import in_an_empty_folder  # noqa: F401


@pytest.fixture
def draws(monkeypatch):
    """The answers of the real mechanism so far."""
    answers, respond = [], response.respond

    def watched(*arguments):
        answers.append(respond(*arguments))
        return answers[-1]

    monkeypatch.setattr(response, "respond", watched)
    return answers


@pytest.mark.parametrize(
    "lost",
    [
        each
        for count in (1, 2)
        for each in itertools.combinations(["store", "ledger", "board"], count)
    ],
    ids="+".join,
)
def test_any_one_of_store_ledger_and_board_keeps_the_ballot(draws, data_home, lost):
    federation = terms()
    fb.Tuner(federation, "oslo", storage="site.db").optimize(train, until=2)
    shutil.copy("site.db", "backup.db")
    ballot = tuned(federation, "oslo", "board", storage="site.db").ballot
    if "store" in lost:
        shutil.move("backup.db", "site.db")
    if "ledger" in lost:
        shutil.rmtree(data_home / "fedbotorch")
    if "board" in lost:
        shutil.rmtree("board")
    tuner = tuned(federation, "oslo", "board", storage="site.db")
    assert draws == [ballot.choice]
    assert fb.Board("board").read(federation) == [ballot] == [tuner.update(0)]
    assert [entry.epsilon for entry in tuner.ledger().entries()] == [1e-3]


def test_a_new_store_takes_the_ballot_and_says_so(draws, caplog):
    ballot = tuned(terms(), "oslo", "board").ballot
    assert "has voted" not in caplog.text
    assert tuned(terms(), "oslo", "another board").ballot == ballot
    assert len(draws) == caplog.text.count("has voted in this federation before") == 1


def test_a_damaged_ballot_of_its_own_stops_a_site_that_has_no_record(draws, data_home):
    tuned(terms(), "oslo", "board")
    file_of("board", "oslo").write_text("{")
    shutil.rmtree(data_home / "fedbotorch")
    tuner = tuned(terms(), "oslo", "board")
    assert "may be an earlier ballot" in tuner.sync().problem
    assert len(draws) == 1


def test_workers_and_stores_that_race_share_one_draw(draws):
    paths = ["one.db", "one.db", "two.db", "two.db"]
    tuners = [fb.Tuner(terms(), "oslo", storage=path, board="board") for path in paths]
    for path in set(paths):
        fb.Tuner.open(path).optimize(train, until=3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fb.Tuner.sync, tuners))
    assert [tuner.ballot.choice for tuner in tuners] == draws * 4
    assert all(tuner.sync().published for tuner in tuners)


def test_campaigns_add_up_and_a_full_ledger_stops_only_the_vote(draws):
    ledger, privacy = fb.Ledger("ledger.db", epsilon=5), fb.Privacy(epsilon=2)
    *_, last = (
        tuned(terms(privacy=privacy, name=name), "oslo", "board", ledger=ledger)
        for name in "abc"
    )
    assert (ledger.spent, len(last.trials), last.ballot) == (4, 4, None)
    assert "cannot vote" in last.sync().problem
    assert fb.Board("board").read(last.federation) == []


def test_a_loop_of_your_own_gets_one_ballot(draws):
    federation = terms()
    X = federation.space.encode(federation.public_settings("oslo"))
    ballot = federation.update("oslo", 0, X, X[:, :1])
    assert federation.update("oslo", 0, X, -X[:, :1]) == ballot
    assert fb.Tuner(federation, "oslo", storage="site.db").seal(ballot) == ballot
    again = terms().update("oslo", 0, X, -X[:, :1])
    tuner = fb.Tuner(federation, "oslo", board="board")
    assert tuner.seal(again) == ballot
    assert tuner.sync().published
