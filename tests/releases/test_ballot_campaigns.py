"""What `ballot_campaign.py` wrote with each release."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import fedbotorch as fb
from tests.helpers import SAMPLES
from tests.releases import ballot_campaign
from tests.releases.ballot_campaign import BOARD, DESIGNS, Parties, design, train
from tests.releases.campaigns import optuna_objective

GOLDEN = json.loads((SAMPLES / "golden-ballots-v1.json").read_text())


def near(value):
    """Machines may round a logarithm differently."""
    return pytest.approx(value, rel=1e-12) if isinstance(value, float) else value


@pytest.mark.parametrize("kind", DESIGNS)
def test_the_public_settings_never_change(kind):
    """A ballot names its choice by an index into them."""
    found, golden = design(kind), GOLDEN[kind]
    assert found["fingerprint"] == golden["fingerprint"]
    for site, settings in golden["settings"].items():
        expected = [{n: near(v) for n, v in each.items()} for each in settings]
        assert found["settings"][site] == expected


@pytest.fixture(params=sorted(path.name for path in SAMPLES.glob("ballots-v*")))
def parties(request, tmp_path, monkeypatch):
    folder = shutil.copytree(SAMPLES / request.param, tmp_path / "campaign")
    for key in folder.glob("*-key.json"):
        key.chmod(0o600)
    monkeypatch.chdir(folder)
    return Parties()


@pytest.fixture
def contents(parties):
    return json.loads(Path("contents.json").read_text())


def test_it_opens_whole(parties, contents):
    assert parties.contents() == contents
    ballots = (board := fb.Board(BOARD)).read(parties.federation)
    assert [each.to_json() for each in ballots[::-1]] == contents["ballots"]
    assert (board.skipped, contents["spent"]) == ({}, [3, 3, 0])
    assert all(each.signature for each in ballots)
    assert "paused" in {trial.state for trial in parties.oslo.trials}


def test_it_can_finish_and_nobody_votes_twice(parties):
    published = {path: path.read_bytes() for path in Path("board").iterdir()}
    before = [trial.params for trial in parties.graz.trials]
    for tuner in (parties.graz, parties.oslo):
        tuner.optimize(train, resume=True)
    parties.study.optimize(optuna_objective, 2)
    assert parties.graz.ballot.settings[: len(before)] == before
    ballots = fb.Board(BOARD).read(parties.federation)
    assert [ballot.site for ballot in ballots] == ["graz", "lyon", "oslo"]
    assert {path: path.read_bytes() for path in published} == published
    assert [parties.server.release(0, ballots)] == parties.oslo.broadcasts
    assert [ledger.spent for ledger in parties.ledgers.values()] == [3] * 3
    assert parties.server.total_epsilon == 3


def test_its_pickles_open(parties, contents):
    pickled = pickle.loads(Path("objects.pickle").read_bytes())
    assert pickled["ballot"] == parties.oslo.ballot
    result, study = pickled["result"], parties.study
    assert (result.federation, result.epsilon) == (parties.federation, 3)
    assert len(result.federation.recommend(result.broadcasts)) == 1
    study.sampler = pickled["sampler"]
    study.optimize(optuna_objective, 1)
    assert study.sampler.sync(study).published
    assert study.sampler.update(study, 0).to_json() == contents["ballots"][1]


def test_the_helper_still_writes_every_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ballot_campaign.write_campaign()
    stored = {path.name for path in (SAMPLES / "ballots-v1").iterdir()}
    assert stored <= {path.name for path in tmp_path.iterdir()}
