"""Studies that vote, on a board or through a server."""

import pickle

import optuna
import pytest

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from fedbotorch.secure import Key
from tests.helpers import bowl
from tests.integrations.optuna.studies import (
    ask,
    federation_of,
    objective,
    settings,
    sources,
    storage_in,
    study_of,
)
from tests.parties import train

PRIVACY = fb.Privacy(epsilon=3)


@pytest.fixture
def board(tmp_path):
    return tmp_path / "board"


def on_board(federation, board, site="0", key=None, **options):
    sampler = FederatedSampler(federation, site, board=board, key=key)
    return study_of(federation, site, sampler, **options)


def voters(federation, board):
    return [ballot.site for ballot in fb.Board(board).read(federation)]


def test_a_study_and_a_tuner_share_a_board_and_suggest_what_simulate_does(board):
    federation = federation_of(trials=5)
    study, tuner = on_board(federation, board), fb.Tuner(federation, "1", board=board)
    study.optimize(objective, 3)
    tuner.optimize(lambda params: bowl("1", params), until=3)
    found = study.sampler.sync(study)
    assert (found.ballots, found.published, found.problem) == (2, True, None)
    study.optimize(objective, 2)
    expected = fb.simulate(federation, bowl)
    assert settings(study) == [trial.params for trial in expected.trials["0"]]
    ballot = fb.Board(board).read(federation)[0]
    assert ballot.settings == settings(study)[:3]
    assert ballot.choice == min(range(3), key=lambda n: study.trials[n].value)


@pytest.mark.parametrize("trials", [3, 4, 12])
def test_it_votes_once_all_its_public_settings_have_finished(board, trials):
    study = on_board(federation := federation_of(trials=trials), board)
    study.optimize(objective, 2)
    ask(last := study.ask())
    ask(study.ask())
    assert not study.sampler.sync(study).published
    study.tell(last, -1.0)
    assert study.sampler.sync(study).published
    assert [ballot.choice for ballot in fb.Board(board).read(federation)] == [2]


def test_earlier_trials_stand_in_for_no_public_setting(board):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, 20)
    study.sampler = FederatedSampler(federation := federation_of(), "0", board=board)
    study.optimize(objective, 3)
    assert settings(study)[20:] == federation.public_settings("0")
    assert voters(federation, board) == []
    assert study.sampler.sync(study).published


@pytest.mark.parametrize(
    ("low", "high", "step"), [(0.5, 0.52, None), (0, 1, 0.1)], ids=["narrow", "stepped"]
)
def test_a_study_that_cannot_run_its_public_settings_goes_on_and_votes(
    board, low, high, step
):
    def confined(trial):
        trial.suggest_float("x", low, high, step=step)
        return trial.suggest_float("y", 0, 1)

    study = on_board(federation := federation_of(trials=30), board)
    study.optimize(confined, 6)
    assert sources(study) == ["initial"] * 3 + ["local"] * 3
    assert study.sampler.sync(study).published
    (ballot,) = fb.Board(board).read(federation)
    assert ballot.settings == federation.public_settings("0")
    assert ballot.choice == min(range(3), key=lambda n: ballot.settings[n]["y"])


def test_a_trial_that_a_killed_process_left_running_only_delays_the_vote(board):
    study = on_board(federation_of(trials=6), board)
    ask(study.ask())
    study.optimize(objective, 5)
    assert study.sampler.sync(study).published


@pytest.mark.parametrize("way", ["storage", "pickle", "new study", "tuner"])
def test_the_signed_ballot_is_drawn_and_charged_once(way, board, tmp_path):
    (key := Key.generate()).save(tmp_path / "key.json")
    keys = {"0": key.public, "1": Key.generate().public}
    # So small an ε makes a second draw differ.
    federation = federation_of(privacy=fb.Privacy(epsilon=0.01), keys=keys, initial=8)
    storage = storage_in(tmp_path, "journal") if way == "storage" else None
    (study := on_board(federation, board, key=key, storage=storage)).optimize(
        objective, 8
    )
    study.sampler.sync(study)
    (ballot,) = fb.Board(board).read(federation)
    for path in board.iterdir():
        path.unlink()
    if way == "tuner":
        fb.Tuner(federation, "0", board=board, key=key).sync()
    else:
        if way == "pickle":
            study = pickle.loads(pickle.dumps(study))
        else:
            study = on_board(federation, board, key=key, storage=storage)
        assert study.sampler.sync(study).published
        assert study.sampler.update(study, 0) == ballot
    assert fb.Board(board).read(federation) == [ballot]
    assert fb.Ledger.default("0").spent == 0.01


def test_a_board_that_is_away_delays_only_the_sharing(tmp_path, caplog):
    board = tmp_path / "unmounted" / "board"
    study = on_board(federation := federation_of(privacy=PRIVACY), board)
    study.optimize(objective, 5)
    assert "does not exist" in study.sampler.sync(study).problem
    assert caplog.text.count("sharing has a problem") == 1
    board.parent.mkdir()
    assert study.sampler.sync(study).published
    assert voters(federation, board) == ["0"]


def test_ballots_may_come_one_by_one_and_the_study_votes_after_them():
    federation = fb.Federation(federation_of().space, 3, 8, privacy=PRIVACY)
    study, server = study_of(federation), fb.Server(federation)
    for site in "12":
        (tuner := fb.Tuner(federation, site)).optimize(train, until=3)
        server.submit(tuner.update(0))
        study.sampler.receive(study, tuner.ballot)
    note = study.user_attrs["fedbotorch:broadcast:0"]
    assert note["message"] == server.release(0).to_json()
    study.optimize(objective, 2)
    with pytest.raises(fb.FedBoTorchError, match="has finished 2"):
        study.sampler.update(study, 0)
    study.optimize(objective, 1)
    assert len(server.release(0, [study.sampler.update(study, 0)]).voters) == 3


def test_a_board_needs_ballots_and_sync_needs_a_board(board):
    with pytest.raises(fb.FedBoTorchError, match="a board is for ballots"):
        on_board(federation_of(method="shared-gp"), board)
    study = study_of(federation_of())
    with pytest.raises(fb.FedBoTorchError, match="has no board"):
        study.sampler.sync(study)
