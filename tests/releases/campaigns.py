"""Half-finished campaigns, written through the public API so that any release can.

To pin a release, run `python -m tests.releases.campaigns FOLDER` with it, and copy the
new folders into `tests/samples/`. Stores remember absolute paths, so choose a FOLDER
that does not exist where the tests run.
"""

import json
import pickle
import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import optuna

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from fedbotorch.secure import Holder, Key, SecureSum
from tests.helpers import as_released
from tests.integrations.optuna.studies import storage_in

SITES, HOLDERS = ["oslo", "lyon", "graz", "bern"], ["oslo", "bank", "court"]
STEPS = 9
SPACE = fb.SearchSpace(
    {
        "optimizer": fb.Choice(["sgd", "adam"]),
        "x": fb.Float(0, 1),
        "momentum": fb.Float(0, 1, when={"optimizer": ["sgd"]}),
    }
)
PROBES = [
    {"optimizer": "sgd", "x": 0.1, "momentum": 0.9},
    {"optimizer": "sgd", "x": 0.6, "momentum": 0.2},
    {"optimizer": "adam", "x": 0.3},
]


def new_federation(kind, folder):
    """A noised sum. `ballot_campaign.py` writes a campaign with ballots."""
    terms = {"trials": 10, "privacy": fb.Privacy(epsilon=8, delta=1e-5), "name": kind}
    terms["method"] = "shared-gp"
    if kind == "stopping":
        terms |= {
            "trials": 8,
            "steps": STEPS,
            "schedule": [2, 3, 5],
            "start": [{"optimizer": "adam"}],
            "limits": {"size": (None, 0.9)},
            "notes": {"purpose": "A sample"},
        }
    if kind == "secure":
        keys = {name: Key.generate() for name in SITES + HOLDERS}
        for name, key in keys.items():
            key.save(folder / f"{name}-key.json")
        sites, holders = ({n: keys[n].public for n in ns} for ns in (SITES, HOLDERS))
        terms["secure"] = SecureSum(sites=sites, holders=holders)
    return fb.Federation(SPACE, SITES, **terms)


def loss(params):
    return (params["x"] - 0.3) ** 2 + 0.5 * (params.get("momentum", 0) - 0.7) ** 2


def epochs(params):
    for step in range(1, STEPS + 1):
        yield {"value": loss(params) + 1 / step, "size": params["x"]}


def optuna_objective(trial):
    params = {"x": trial.suggest_float("x", 0, 1)}
    if trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "sgd":
        params["momentum"] = trial.suggest_float("momentum", 0, 1)
    return loss(params)


class Parties:
    """Oslo is a `Tuner` with a store, and Lyon an Optuna study."""

    def __init__(self, federation, folder):
        self.federation, self.folder = federation, folder
        self.train = epochs if federation.steps else loss
        self.ledger = fb.Ledger(folder / "ledger.db", epsilon=8, delta=1e-5)
        self.server = fb.Server(
            federation, storage=folder / "server.db", ledger=self.ledger
        )
        self.tuner = fb.Tuner(
            federation, "oslo", storage=folder / "oslo.db", **self.secrets("oslo")
        )
        self.study = optuna.create_study(
            study_name="lyon",
            storage=storage_in(folder, "journal"),
            sampler=FederatedSampler(federation, "lyon", **self.secrets("lyon")),
            load_if_exists=True,
        )

    def key(self, name):
        return self.federation.secure and Key.load(self.folder / f"{name}-key.json")

    def secrets(self, site):
        if self.federation.secure is None:
            return {}
        ledger = fb.Ledger(self.folder / f"{site}-ledger.db", delta=1e-5)
        return {"key": self.key(site), "ledger": ledger}

    def advance(self, until):
        self.tuner.optimize(self.train, until=until)
        self.study.optimize(optuna_objective, until - len(self.study.trials))

    def updates(self, round_):
        sampler = self.study.sampler
        return [self.tuner.update(round_), sampler.update(self.study, round_)]

    def holder(self, name):
        storage = self.folder / f"holder-{name}.db"
        return Holder(self.federation, name, self.key(name), storage=storage)

    def release(self, round_):
        for update in self.updates(round_):
            assert self.server.submit(update)
        requests = self.server.close_round(round_) if self.federation.secure else {}
        answers = [self.holder(name).answer(each) for name, each in requests.items()]
        broadcast = self.server.release(round_, answers)
        self.tuner.receive(broadcast)
        self.study.sampler.receive(self.study, broadcast)
        return broadcast

    def contents(self):
        """All that the stores hold, as JSON would give it back."""
        return {
            "fingerprint": self.federation.fingerprint,
            "trials": [as_released(t) for t in self.tuner.trials + self.tuner.pending],
            "remaining": self.tuner.remaining,
            "study": [trial.params for trial in self.study.trials],
            "updates": [each.to_json() for each in self.updates(0)],
            "broadcasts": [each.to_json() for each in self.tuner.broadcasts],
            "epsilon": round(self.ledger.spent, 6),
        }


def write_campaign(kind, folder):
    """Round 0 is released, and round 1 has some updates. Oslo has a pending trial."""
    federation = new_federation(kind, folder)
    (folder / "federation.json").write_text(federation.to_json())
    parties = Parties(federation, folder)
    others = [fb.Tuner(federation, site, key=parties.key(site)) for site in SITES[2:]]
    for round_, until in enumerate(federation.schedule[:2]):
        for tuner in others:
            tuner.optimize(parties.train, until=until)
            parties.server.submit(tuner.update(round_))
        parties.advance(until)
        if round_ == 0:
            broadcast = parties.release(0)
            for tuner in others:
                tuner.receive(broadcast)
    parties.server.submit(parties.tuner.update(1))
    if federation.secure:
        # The round is closed, and one holder of three has answered.
        parties.server.submit(parties.updates(1)[1])
        parties.holder("bank").answer(parties.server.close_round(1)["bank"])
    # Its worker ends with this function, and leaves the trial pending.
    worker = fb.Tuner(federation, "oslo", storage=folder / "oslo.db")
    worker.enqueue({"optimizer": "sgd", "x": 0.3, "momentum": 0.7})
    trial = worker.ask()
    if federation.steps:
        for step, metrics in zip((1, 2), epochs(trial.params), strict=False):
            assert worker.report(trial, step, metrics)
    parties.tuner.enqueue({"x": 0.25})
    write_pickles(parties)
    contents = parties.contents()
    with TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / "copy")
        reopened = fb.Tuner.open(copy / "oslo.db")
        if federation.secure is None:
            contents["next update"] = reopened.update(2, early=True).vector.tolist()
    prior = federation.prior(parties.server.broadcasts)
    contents["prior"] = prior(SPACE.encode(PROBES)).tolist()
    (folder / "contents.json").write_text(json.dumps(contents))


def write_pickles(parties):
    federation, key = parties.federation, parties.key("lyon")
    if key is not None:
        key.path = Path(key.path.name)
    prior = partial(federation.prior, parties.server.broadcasts)
    pickled = {
        "sampler": FederatedSampler(federation, "lyon", prior=prior(), key=key),
        "prior": prior(order=["x", "optimizer", "momentum"], raw=True, negate=True),
        "result": fb.simulate(federation, lambda site, params: parties.train(params)),
    }
    for name, value in pickled.items():
        (parties.folder / f"{name}.pickle").write_bytes(pickle.dumps(value))


if __name__ == "__main__":
    for kind in ("default", "secure", "stopping"):
        (folder := Path(sys.argv[1]).resolve() / f"campaign-{kind}").mkdir()
        write_campaign(kind, folder)
