"""Numbers that each method's first release computed, for fixed inputs."""

import json

import pytest
import torch

import fedbotorch as fb
from tests.helpers import LISTED, METHODS, MIXED, SAMPLES, sample_data

GOLDEN = json.loads((SAMPLES / "golden-v1.json").read_text())
SHARED_GP = json.loads((SAMPLES / "golden-shared-gp-v1.json").read_text())
SPACES = {"mixed": MIXED, "listed": LISTED}
each_space = pytest.mark.parametrize("space", SPACES)


def pinned(space, method):
    return (SHARED_GP if method == "shared-gp" else GOLDEN)[space]


def federation_over(space, method="shared-prior"):
    privacy = fb.Privacy(epsilon=3, delta=1e-5, neighbours="zero")
    return fb.Federation(SPACES[space], 30, 30, privacy=privacy, method=method)


def update_of(space, method, trials):
    tuner = fb.Tuner(federation_over(space, method), "7")
    for params, value in trials:
        tuner.add(params, value)
    return tuner.update(1).vector.tolist()


def prior_of(space, vectors, settings):
    broadcasts = [
        fb.Broadcast(round=round_, vectors=torch.tensor([each], dtype=torch.float64))
        for round_, each in enumerate(vectors)
    ]
    prior = federation_over(space).prior(broadcasts)
    values = prior(SPACES[space].encode(settings))
    return [prior.trust.item(), *prior.lengthscale_shifts.tolist(), *values.tolist()]


@each_space
@pytest.mark.parametrize("method", [each for each in METHODS if each != "ballots"])
def test_the_fingerprint(space, method):
    expected = pinned(space, method)["fingerprints"][method]
    assert federation_over(space, method).fingerprint == expected


@each_space
@pytest.mark.parametrize("method", ["shared-gp", "shared-prior", "fts-de"])
def test_the_update_of_fixed_trials(space, method):
    """The scores have ties, a failure, a far leader, a divergence and a late crowd."""
    update = update_of(space, method, GOLDEN[space]["trials"])
    assert update == pytest.approx(pinned(space, method)["updates"][method], abs=1e-9)


@each_space
def test_the_prior_of_fixed_broadcasts(space):
    golden = GOLDEN[space]
    settings = [params for params, _ in golden["trials"]]
    assert 0.1 < golden["prior"][0] < 0.95
    found = prior_of(space, golden["broadcasts"], settings)
    assert found == pytest.approx(golden["prior"], abs=1e-7)


@pytest.mark.parametrize("method", ["shared-gp", "shared-prior"])
def test_tuning_the_local_models_warp_changes_no_message(monkeypatch, method):
    local, trials = fb.models.scores.warped, GOLDEN["mixed"]["trials"]
    before = fb.models.warp(Y := sample_data(9)[1])
    monkeypatch.setitem(vars(local), "median_unit", 0.1)
    assert not torch.allclose(fb.models.warp(Y), before)
    expected = pinned("mixed", method)["updates"][method]
    assert update_of("mixed", method, trials) == pytest.approx(expected, abs=1e-9)
