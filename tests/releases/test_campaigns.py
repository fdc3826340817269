"""The half-finished campaigns that `campaigns.py` wrote with each release."""

import json
import pickle
import shutil

import optuna
import pytest
import torch

import fedbotorch as fb
from tests.helpers import SAMPLES
from tests.releases import campaigns
from tests.releases.campaigns import PROBES, SPACE, Parties, optuna_objective

FOLDERS = sorted(path.name for path in SAMPLES.glob("campaign-*"))


@pytest.fixture(params=FOLDERS)
def parties(request, tmp_path, monkeypatch):
    folder = shutil.copytree(SAMPLES / request.param, tmp_path / "campaign")
    for key in folder.glob("*-key.json"):
        key.chmod(0o600)
    monkeypatch.chdir(folder)
    return Parties(fb.Federation.load("federation.json"), folder)


@pytest.fixture
def contents(parties):
    return json.loads((parties.folder / "contents.json").read_text())


def unpickled(parties, name):
    return pickle.loads((parties.folder / f"{name}.pickle").read_bytes())


def test_it_opens_whole(parties, contents):
    found = parties.contents()
    assert found == {key: contents[key] for key in found}
    assert parties.server.broadcasts == parties.tuner.broadcasts
    if "next update" in contents:
        vector = parties.tuner.update(2, early=True).vector.tolist()
        assert vector == pytest.approx(contents["next update"], abs=1e-9)


def test_it_can_finish(parties, contents):
    federation, (pending,) = parties.federation, parties.tuner.pending
    for round_ in (1, 2):
        parties.advance(federation.schedule[round_])
        parties.release(round_)
    parties.advance(federation.trials)
    resumed, enqueued = parties.tuner.trials[pending.id : pending.id + 2]
    assert resumed.params == pending.params
    assert resumed.curve[: len(pending.curve)] == pending.curve
    assert (enqueued.params["x"], parties.tuner.remaining) == (0.25, 0)
    assert 7.99 < parties.ledger.spent <= 8


def test_a_pickled_sampler_goes_on_with_its_study(parties, contents):
    # In a secure sum, this tells the study where its ledger now is.
    parties.updates(0)
    parties.study.sampler = sampler = unpickled(parties, "sampler")
    assert sampler.update(parties.study, 0).to_json() == contents["updates"][1]
    parties.study.optimize(optuna_objective, 2)
    assert parties.study.trials[-1].state == optuna.trial.TrialState.COMPLETE
    parties.study.sampler = pickle.loads(pickle.dumps(sampler))
    parties.study.optimize(optuna_objective, 1)
    assert sampler.update(parties.study, 2).fingerprint == contents["fingerprint"]


def test_a_pickled_prior_keeps_its_values(parties, contents):
    X = SPACE.encode(PROBES)[:, [2, 0, 1, 3]]
    expected = -torch.tensor(contents["prior"], dtype=torch.float64)
    assert expected.abs().max() > 0.05
    assert torch.allclose(unpickled(parties, "prior")(X), expected)


def test_a_pickled_result_opens(parties):
    result = unpickled(parties, "result")
    assert result.federation == parties.federation
    assert (len(result.broadcasts), round(result.epsilon, 1)) == (3, 8)
    best = result.best["oslo"]
    assert best.value == pytest.approx(campaigns.loss(best.params), abs=0.12)
    assert len(parties.federation.recommend(result.broadcasts)) == 1


def test_the_helper_still_writes_every_sample(tmp_path):
    campaigns.write_campaign("secure", tmp_path)
    stored = {path.name for path in (SAMPLES / "campaign-secure-v3").iterdir()}
    assert {
        path.name for path in tmp_path.glob("*.*") if "worker" not in path.name
    } == stored
