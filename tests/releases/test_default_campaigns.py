"""Campaigns of each release's default method, stopped before their last round.

`write_campaign` made each, with its release. Site "0" is a `Tuner`, site "1" an
Optuna study, and the others have sent their last updates.
"""

import json
import pickle
import shutil
from functools import partial

import pytest

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from tests.helpers import MIXED, SAMPLES, as_released, bowl
from tests.integrations.optuna.studies import ask, settings, storage_in, study_of

PRIVACY = fb.Privacy(epsilon=8, delta=1e-5, neighbours="zero")
CAMPAIGNS = {
    "default-python-v1": lambda folder: fb.Federation(
        MIXED,
        24,
        12,
        privacy=PRIVACY,
        name="from Python",
        method="shared-prior",
    ),
    "default-file-v1": lambda folder: fb.Federation.load(folder / "federation.toml"),
    "default-shared-gp-v1": lambda folder: fb.Federation(
        MIXED, 24, 12, privacy=PRIVACY
    ),
}


class Parties:
    def __init__(self, federation, folder):
        self.federation, self.folder = federation, folder
        self.ledger = fb.Ledger(folder / "ledger.db", epsilon=8, delta=1e-5)
        self.server = fb.Server(
            federation, storage=folder / "server.db", ledger=self.ledger
        )
        self.tuner = fb.Tuner(federation, "0", storage=folder / "tuner.db")
        self.study = study_of(
            federation,
            "1",
            storage=storage_in(folder, "journal"),
            direction=federation.direction,
        )

    def score(self, site, params):
        if params["x"] > 0.8:
            return None
        return bowl(site, params) * (
            -1 if self.federation.direction == "maximize" else 1
        )

    def advance(self, until):
        self.tuner.optimize(partial(self.score, "0"), until=until)
        self.study.optimize(
            lambda trial: self.score("1", ask(trial, MIXED)),
            until - len(self.study.trials),
        )

    def updates(self, round_):
        return [
            self.tuner.update(round_),
            self.study.sampler.update(self.study, round_),
        ]

    def release(self, round_):
        broadcast = self.server.release(round_, self.updates(round_))
        self.tuner.receive(broadcast)
        self.study.sampler.receive(self.study, broadcast)
        return broadcast

    def contents(self):
        return {
            "fingerprint": self.federation.fingerprint,
            "trials": [as_released(t) for t in self.tuner.trials + self.tuner.pending],
            "study": settings(self.study),
        }

    def message(self, kind, name):
        return kind.from_json((self.folder / f"{name}.json").read_bytes())


def write_campaign(federation, folder, scratch):
    parties = Parties(federation, folder)
    others = [fb.Tuner(federation, site) for site in federation.sites[2:]]
    for round_, finished in enumerate(federation.schedule):
        for tuner in others:
            tuner.optimize(partial(parties.score, tuner.site), until=finished)
            parties.server.submit(tuner.update(round_))
        if round_ == 2:
            break
        parties.advance(finished)
        broadcast = parties.release(round_)
        for tuner in others:
            tuner.receive(broadcast)
        (folder / f"broadcast-{round_}.json").write_text(broadcast.to_json())
        (folder / f"update-{round_}.json").write_text(
            parties.updates(round_)[0].to_json()
        )
    parties.tuner.optimize(partial(parties.score, "0"), until=finished - 1)
    # Its worker ends with this call, and leaves the trial pending.
    fb.Tuner(federation, "0", storage=folder / "tuner.db").ask()
    parties.study.optimize(
        lambda trial: parties.score("1", ask(trial, MIXED)),
        finished - len(parties.study.trials),
    )
    prior = federation.prior(parties.server.broadcasts)
    sampler = FederatedSampler(federation, "1", prior=prior)
    (folder / "sampler.pickle").write_bytes(pickle.dumps(sampler))
    contents = parties.contents()

    going_on = Parties(federation, shutil.copytree(folder, scratch))
    going_on.advance(finished)
    contents["last updates"] = [each.vector.tolist() for each in going_on.updates(2)]
    (folder / "contents.json").write_text(json.dumps(contents))


@pytest.fixture(params=CAMPAIGNS)
def parties(request, tmp_path):
    folder = shutil.copytree(SAMPLES / request.param, tmp_path / "campaign")
    return Parties(CAMPAIGNS[request.param](folder), folder)


@pytest.fixture
def contents(parties):
    return json.loads((parties.folder / "contents.json").read_text())


def test_it_opens_whole(parties, contents, request):
    del contents["last updates"]
    for trial in contents["trials"]:
        cost = float(trial["state"] != "pending")
        trial |= {"metrics": {}, "curve": [], "cost": cost} | trial
    assert parties.contents() == contents
    method = fb.SharedGP() if "shared-gp" in request.node.name else fb.SharedPrior()
    assert parties.tuner.federation.method == method
    released = [parties.message(fb.Broadcast, f"broadcast-{r}") for r in (0, 1)]
    assert parties.tuner.broadcasts == parties.server.broadcasts == released
    for round_ in (0, 1):
        assert parties.tuner.update(round_) == parties.message(
            fb.Update, f"update-{round_}"
        )
    noise = parties.federation.noise_multiplier
    accountant = method.default_accountant
    cost = fb.privacy.epsilon(noise, 1, 2, 1e-5, accountant=accountant)
    assert [parties.server.epsilon, parties.ledger.spent] == pytest.approx([cost] * 2)


def test_it_finishes_with_the_updates_that_the_release_would_have_sent(
    parties, contents
):
    parties.advance(parties.federation.schedule[-1])
    for update, expected in zip(
        parties.updates(2), contents["last updates"], strict=True
    ):
        assert update.vector.tolist() == pytest.approx(expected, abs=1e-9)
    last = parties.release(2)
    # The stored updates of the other 22 sites are in it.
    assert parties.tuner.federation.prior([last]).trust > 0.9
    parties.advance(12)
    assert (len(parties.tuner.trials), len(parties.study.trials)) == (12, 12)
    assert 7.99 < parties.ledger.spent <= 8


def test_a_pickled_sampler_goes_on_as_a_new_one_does(parties, tmp_path):
    federation = parties.tuner.federation
    twin = Parties(federation, shutil.copytree(parties.folder, tmp_path / "twin"))
    prior = federation.prior(parties.server.broadcasts)
    twin.study.sampler = FederatedSampler(federation, "1", prior=prior)
    parties.study.sampler = pickle.loads(
        (parties.folder / "sampler.pickle").read_bytes()
    )
    assert ask(parties.study.ask(), MIXED) == ask(twin.study.ask(), MIXED)


@pytest.mark.slow
def test_the_helper_still_writes_every_sample(tmp_path):
    (folder := tmp_path / "new").mkdir()
    name = "default-shared-gp-v1"
    write_campaign(CAMPAIGNS[name](folder), folder, tmp_path / "scratch")
    written, stored = ({p.name for p in f.iterdir()} for f in (folder, SAMPLES / name))
    assert written == stored
