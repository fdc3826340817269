"""A host that keeps everything in plain dicts is a whole site."""

import pytest

import fedbotorch as fb
from fedbotorch.site import SiteEngine
from fedbotorch.trials import History, Measurement
from tests.helpers import METHODS, MIXED, bowl, tried
from tests.parties import federation


@pytest.mark.parametrize("method", METHODS)
def test_a_new_host_suggests_what_the_simulator_does(method):
    # No seed reaches a real ballot's draw.
    changes = {"privacy": None} if method == "ballots" else {}
    terms = federation(space=MIXED, method=method, **changes)
    engine, server = SiteEngine(terms), fb.Server(terms, insecure_seed=2)
    histories = [History(name, 1, 0) for name in terms.sites]
    broadcasts, settings = {}, {name: [] for name in terms.sites}
    for number in range(terms.trials):
        trials = engine.suggest(histories, broadcasts)
        for history, trial in zip(histories, trials, strict=True):
            score = -bowl(history.name, trial.params)
            history.finish(number, trial.x, Measurement((score,)))
            settings[history.name].append(trial.params)
        for round_ in (
            each.number for each in terms.rounds if each.after == number + 1
        ):
            updates = engine.updates(histories, round_)
            broadcasts[round_] = server.release(round_, updates)
    assert settings == tried(fb.simulate(terms, bowl, seed=2))


def test_a_history_extends_another_only_by_adding_finished_trials():
    def history(*values):
        made = History("a", 1, 0)
        for number, value in enumerate(values):
            made.finish(number, [0.5], Measurement(value and (value,)))
        made.start(9, [len(values)])
        return made

    assert history(1.0, None, 2.0).extends(history(1.0, None))
    assert not history(1.0).extends(history(1.0, None))
    assert not history(None, 1.0).extends(history(1.0, None))
