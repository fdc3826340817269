"""The protocol with real parties, for the tests of tuners and servers."""

import fedbotorch as fb
from tests.helpers import SQUARE, bowl, private


def federation(**changes):
    """Small and quick. Its method's numbers are fixed, so tests may rely on them."""
    terms = {
        "space": SQUARE,
        "sites": ["oslo", "lyon"],
        "trials": 8,
        "privacy": private(changes.get("method")),
        "method": fb.FederatedTS(regions=2, features=6),
    }
    return fb.Federation(**terms | changes)


def train(params):
    return bowl("oslo", params)


def campaign(tuners, server, objective=bowl):
    """Run to the end, with every message passing through JSON."""

    def advance(until):
        for tuner in tuners:
            tuner.optimize(lambda p, site=tuner.site: objective(site, p), until=until)

    for round_, finished in enumerate(server.federation.schedule):
        advance(finished)
        texts = [tuner.update(round_).to_json() for tuner in tuners]
        text = server.release(round_, map(fb.Update.from_json, texts)).to_json()
        for tuner in tuners:
            tuner.receive(fb.Broadcast.from_json(text))
    advance(None)
    return {tuner.site: tuner.trials for tuner in tuners}


def stored_parties(terms, folder, **options):
    tuners = [fb.Tuner(terms, s, storage=folder / f"{s}.db") for s in terms.sites]
    ledger = fb.Ledger(folder / "ledger.db", delta=1e-5)
    return tuners, fb.Server(
        terms, storage=folder / "server.db", ledger=ledger, **options
    )
