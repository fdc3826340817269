"""A half-finished campaign with signed ballots, and the sites' public settings.

To pin a release, run `python -m tests.releases.ballot_campaign FOLDER` as for
`campaigns.py`. The public settings are pinned once and for all.
"""

import json
import os
import pickle
import sys
from pathlib import Path

import optuna

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from fedbotorch.secure import Key
from tests.helpers import LISTED, MIXED, SQUARE, as_released
from tests.integrations.optuna.studies import storage_in
from tests.releases.campaigns import SITES, SPACE, STEPS, loss, optuna_objective
from tests.space.test_conditions import NETWORK
from tests.training import OPTIMISERS

# It is relative, so that a pickled sampler finds it wherever the sample is copied.
BOARD = "file://board"
WIDE = fb.SearchSpace(
    {f"x{n}": fb.Float(10.0**-n, 10, log=n % 2 == 1) for n in range(6)}
    | {"n": fb.Int(0, 64, step=8), "flag": fb.Choice([True, False])}
)
WIDE_LIST = fb.SearchSpace(
    {name: fb.Float(0, 1) for name in "abcd"} | {"kind": fb.Choice(["u", "v"])},
    candidates=[
        {"a": i / 97, "b": (i * 31 % 97) / 97, "c": (i * 57 % 97) / 97}
        | {"d": (i * 11 % 97 / 97) ** 2, "kind": "uv"[i % 2]}
        for i in range(97)
    ],
)
DESIGNS = {
    "square": {"space": SQUARE},
    "mixed": {"space": MIXED},
    "wide": {"space": WIDE},
    "listed": {"space": LISTED},
    "wide list": {"space": WIDE_LIST},
    "grid": {"space": fb.SearchSpace({"x": fb.Int(0, 3), "y": fb.Int(0, 2)})},
    "two points": {"space": fb.SearchSpace({"flag": fb.Choice([True, False])})},
    "conditions on choices": {"space": OPTIMISERS},
    "conditions on numbers": {"space": NETWORK},
    "starts": {"space": MIXED, "start": [{"kind": 3}, {"x": 0.123, "width": 7}]},
    "common": {"space": WIDE, "method": fb.Ballots(common=True), "start": [{"n": 8}]},
    "steps": {"space": MIXED, "steps": 27},
    "many": {"space": SQUARE, "initial": 40},
    "seed": {"space": MIXED, "seed": 7, "name": "october"},
    "small epsilon": {"space": MIXED, "privacy": fb.Privacy(epsilon=0.5)},
    "no privacy": {"space": MIXED, "privacy": None},
}


def design(kind):
    """The fingerprint and the public settings of one of `DESIGNS`."""
    terms = {"sites": ["oslo", "zürich"], "trials": 50, "method": "ballots"}
    terms["privacy"] = fb.Privacy(epsilon=3)
    federation = fb.Federation(**terms | DESIGNS[kind])
    settings = {site: federation.public_settings(site) for site in federation.sites}
    return {"fingerprint": federation.fingerprint, "settings": settings}


def train(params, trial):
    for step in range(trial.step + 1, STEPS + 1):
        if not trial.report(step, loss(params) + 1 / step):
            break


class Parties:
    """Lyon is an Optuna study, and the others are tuners. All work in this folder."""

    def __init__(self):
        self.federation = fb.Federation.load("federation.json")
        self.ledgers = {n: fb.Ledger(f"{n}-ledger.db", epsilon=4) for n in SITES[:3]}
        ledger = fb.Ledger("ledger.db", epsilon=4)
        self.server = fb.Server(self.federation, storage="server.db", ledger=ledger)
        self.oslo, self.graz = (
            fb.Tuner(self.federation, site, storage=f"{site}.db", **self.options(site))
            for site in ("oslo", "graz")
        )
        self.study = optuna.create_study(
            study_name="lyon",
            storage=storage_in(Path(), "journal"),
            sampler=FederatedSampler(self.federation, "lyon", **self.options("lyon")),
            load_if_exists=True,
        )

    def options(self, site):
        key = Key.load(f"{site}-key.json")
        return {"board": BOARD, "key": key, "ledger": self.ledgers[site]}

    def contents(self):
        """All that the stores hold, as JSON would give it back."""
        tuners = self.oslo, self.graz
        own = [self.oslo.ballot, self.study.sampler.update(self.study, 0)]
        held = [*self.oslo.broadcasts, *self.server.broadcasts]
        return {
            "fingerprint": self.federation.fingerprint,
            "trials": [[as_released(t) for t in n.trials + n.pending] for n in tuners],
            "study": [trial.params for trial in self.study.trials],
            "ballots": [ballot.to_json() for ballot in own],
            "broadcasts": [each.to_json() for each in held],
            "spent": [round(each.spent, 6) for each in self.ledgers.values()],
            "server": self.server.total_epsilon,
        }


def write_campaign():
    """Oslo and Lyon have voted. Graz is on its way, and Bern has not begun."""
    keys = {name: Key.generate() for name in SITES}
    for name, key in keys.items():
        key.save(f"{name}-key.json")
    federation = fb.Federation(
        SPACE,
        SITES,
        6,
        privacy=fb.Privacy(epsilon=3),
        method="ballots",
        steps=STEPS,
        start=[{"optimizer": "adam"}],
        keys={name: key.public for name, key in keys.items()},
    )
    Path("federation.json").write_text(federation.to_json())
    parties = Parties()
    parties.graz.optimize(train, until=1.2, resume=True)
    parties.study.optimize(optuna_objective, federation.initial + 1)
    parties.oslo.optimize(train, until=3, resume=True)
    broadcast = parties.server.release(0, [parties.oslo.update(0)])
    key = Key.load("lyon-key.json")
    key.path = Path("lyon-key.json")
    prior = federation.prior([broadcast])
    pickled = {
        "sampler": FederatedSampler(
            federation, "lyon", board=BOARD, key=key, prior=prior
        ),
        "ballot": parties.oslo.ballot,
        "result": fb.simulate(federation, lambda site, params: loss(params)),
    }
    Path("objects.pickle").write_bytes(pickle.dumps(pickled))
    Path("contents.json").write_text(json.dumps(parties.contents()))


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    golden = json.dumps({kind: design(kind) for kind in DESIGNS})
    (root / "golden-ballots.json").write_text(golden + "\n")
    (root / "ballots").mkdir()
    os.chdir(root / "ballots")
    write_campaign()
