"""The seam: a host that keeps everything in plain dicts is a whole site."""

import pytest

import fedbotorch as fb
from fedbotorch.site import History, Site, Storage
from fedbotorch.trial import Measurement
from tests.helpers import METHODS, MIXED, bowl, tried
from tests.parties import federation


class Dicts(Storage):
    def __init__(self, names):
        self.own = [History(name) for name in names]
        self.heard, self.sent = {}, {}

    def histories(self):
        return self.own

    def broadcasts(self):
        return self.heard

    def add_broadcast(self, broadcast):
        self.heard[broadcast.round] = broadcast

    def updates(self, round_):
        return self.sent.get(round_, [])

    def add_updates(self, updates, trials):
        self.sent[updates[0].round] = updates


@pytest.mark.parametrize("method", METHODS)
def test_a_new_host_suggests_what_the_simulator_does(method):
    terms = federation(space=MIXED, method=method)
    site, server = Site(terms), fb.Server(terms, insecure_seed=2)
    storage, settings = Dicts(terms.sites), {name: [] for name in terms.sites}
    for number in range(terms.trials):
        for history, (x, params, _) in zip(
            storage.own, site.suggest(storage), strict=True
        ):
            history.finish(number, x, Measurement((-bowl(history.name, params),)))
            settings[history.name].append(params)
        for round_ in terms.plan.rounds:
            if round_.after == number + 1:
                updates = site.updates(storage, round_.number)
                site.receive(storage, server.release(round_.number, updates))
    assert settings == tried(fb.simulate(terms, bowl, seed=2))
    assert all(site.updates(storage, r) == sent for r, sent in storage.sent.items())


def test_a_history_extends_another_only_by_adding_finished_trials():
    def history(*values):
        made = History("a")
        for number, value in enumerate(values):
            made.finish(number, [0.5], Measurement(value and (value,)))
        made.start(9, [len(values)])
        return made

    assert history(1.0, None, 2.0).extends(history(1.0, None))
    assert not history(1.0).extends(history(1.0, None))
    assert not history(None, 1.0).extends(history(1.0, None))
