"""Stores with steps, and the files of a secure sum, as they were first written."""

import shutil

import pytest

import fedbotorch as fb
from fedbotorch.secure import Answer, Envelope, Holder, Key, Request
from tests.helpers import SAMPLES
from tests.training import sized


def test_a_store_with_steps_opens_whole_and_its_training_goes_on(tmp_path):
    tuner = fb.Tuner.open(shutil.copy(SAMPLES / "steps-tuner-v2.db", tmp_path))
    start, *screened = tuner.trials
    assert (start.params, start.metrics["size"]) == ({"x": 0.75, "y": 0.5}, 0.75)
    assert start.curve == [each["value"] for each in sized("oslo", start.params)]
    assert [(t.state, t.cost) for t in screened] == [("stopped", 1 / 9)] * 8
    ((cut,), status) = tuner.pending, tuner.status()
    assert (len(cut.curve), status["enqueued"], status["remaining"]) == (4, 1, 2)
    tuner.optimize(lambda params: sized("oslo", params))
    assert tuner.trials[9].curve[:4] == cut.curve
    assert (tuner.trials[10].params["y"], tuner.remaining) == (0.25, 0)


def test_a_secure_campaign_opens_whole_and_can_finish(tmp_path):
    folder = shutil.copytree(SAMPLES / "secure-v1", tmp_path / "campaign")
    for key in folder.glob("*-key.json"):
        key.chmod(0o600)
    federation = fb.Federation.load(folder / "federation.json")
    keys = {name: Key.load(folder / f"{name}-key.json") for name in ("oslo", "bank")}
    envelope, request, answer, broadcast = (
        kind.from_json((folder / f"{kind.__name__.lower()}.json").read_text())
        for kind in (Envelope, Request, Answer, fb.Broadcast)
    )
    tuner = fb.Tuner(federation, "oslo", key=keys["oslo"], storage=folder / "oslo.db")
    server = fb.Server.open(folder / "server.db")
    holders = [
        Holder(federation, n, k, storage=folder / f"holder-{n}.db")
        for n, k in keys.items()
    ]
    # Round 0 is released, so its envelopes have been erased.
    assert (tuner.update(0), server.close_round(0)) == (envelope, {})
    assert holders[1].answer(request) == answer
    assert tuner.broadcasts == server.broadcasts == [federation.checked(broadcast)]
    with pytest.raises(fb.FedBoTorchError, match="only once"):
        holders[1].answer(federation.round(0).secure.requests([])["bank"])
    # Round 1's envelope was sealed and submitted before the sample was taken.
    requests = server.close_round(1)
    assert len(requests["bank"].shares) == 1
    answers = [h.answer(requests[n]) for n, h in zip(keys, holders, strict=True)]
    tuner.receive(server.release(1, answers))
    assert len(tuner.broadcasts) == 2


def test_the_file_that_init_wrote_for_a_secure_sum_keeps_its_fingerprint():
    federation = fb.Federation.load(SAMPLES / "init-secure-v1.toml")
    assert list(federation.secure.holders) == ["graz", "lyon", "oslo"]
    assert federation.fingerprint == (
        "555b7014301dfca284b5acd1353c28667ecfc7d05d8b762217477347797deeaf"
    )
