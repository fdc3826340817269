"""Tuners and a server together."""

import math

import pytest
import torch

import fedbotorch as fb
from tests.helpers import LISTED, METHODS, MIXED, SQUARE, bowl
from tests.parties import campaign, federation, stored_parties, train


def parties(terms, **options):
    return [fb.Tuner(terms, site) for site in terms.sites], fb.Server(terms, **options)


def fragile(site, params):
    if params["x"] > 0.8:
        raise MemoryError("too wide")
    return math.nan if params["y"] < 0.2 else -bowl(site, params)


@pytest.mark.parametrize(
    ("method", "changes", "objective"),
    [
        *[(method, {"space": MIXED}, bowl) for method in METHODS[1:]],
        # No seed reaches a real ballot's draw.
        ("ballots", {"space": MIXED, "privacy": None}, bowl),
        ("ballots", {"space": LISTED, "privacy": None}, bowl),
        ("ballots", {"privacy": None, "direction": "maximize"}, fragile),
        ("shared-prior", {"space": LISTED, "privacy": None}, bowl),
        ("shared-prior", {"space": SQUARE, "direction": "maximize"}, fragile),
        ("fts-de", {"sites": ["10", "9", "b"], "initial": 2, "trials": 5}, bowl),
    ],
)
def test_they_suggest_what_the_simulator_does(method, changes, objective):
    terms = federation(method=method, **changes)
    tuners, server = parties(terms, insecure_seed=7)
    result = fb.simulate(terms, objective, seed=7)
    assert campaign(tuners, server, objective) == result.trials
    assert {tuner.site: tuner.best for tuner in tuners} == result.best
    assert server.epsilon == result.epsilon
    assert server.replacement_epsilon == result.replacement_epsilon
    for real, simulated in zip(server.broadcasts, result.broadcasts, strict=True):
        assert torch.allclose(real.vectors, simulated.vectors, rtol=0, atol=1e-9)


def test_a_run_interrupted_at_every_other_trial_equals_an_uninterrupted_one(tmp_path):
    terms, calls = federation(trials=7), []

    def interrupted(site, params):
        calls.append(params)
        if len(calls) % 3 == 0:
            raise KeyboardInterrupt
        return bowl(site, params)

    trials = None
    while trials is None:
        tuners, server = stored_parties(terms, tmp_path, insecure_seed=1)
        try:
            trials = campaign(tuners, server, interrupted)
        except KeyboardInterrupt:
            assert sum(len(tuner.pending) for tuner in tuners) == 1
    assert trials == campaign(*parties(terms, insecure_seed=1))
    assert len(calls) == 14 + 6
    assert len(server.ledger.entries()) == len(terms.schedule)
    assert not list(tmp_path.glob("*-worker-*"))


def test_with_a_silent_server_a_site_tunes_alone():
    silent = fb.Tuner(federation(method="shared-prior"), "oslo")
    alone = fb.Tuner(federation(method="alone"), "oslo")
    for tuner in (silent, alone):
        tuner.optimize(train)
    assert len(silent.trials) == 8
    assert silent.trials == alone.trials


def test_a_site_catches_up_in_any_order_and_twice():
    terms = federation(
        method="shared-prior",
        sites=30,
        trials=4,
        initial=2,
        schedule=[1, 2, 3],
        privacy=None,
    )
    broadcasts = fb.simulate(terms, bowl).broadcasts

    def suggestion(received):
        tuner = fb.Tuner(terms, "0")
        tuner.optimize(train, until=2)
        for broadcast in received:
            tuner.receive(broadcast)
        return tuner.ask().params, tuner.broadcasts

    assert suggestion(2 * broadcasts[::-1]) == suggestion(broadcasts)
    assert suggestion(broadcasts)[1] == broadcasts
    assert suggestion(broadcasts[::2])[0] != suggestion([])[0]


@pytest.mark.parametrize("method", ["ballots", "shared-prior"])
def test_an_old_prior_guides_a_new_campaign_at_no_cost(method):
    old = federation(method=method, sites=40, trials=6, privacy=None)
    prior = old.prior(fb.simulate(old, bowl).broadcasts)
    new = federation(method="alone", sites=8, trials=3, initial=2)

    def first_choices(prior):
        tuners = [fb.Tuner(new, site, prior=prior) for site in new.sites]
        for tuner in tuners:
            tuner.optimize(train)
        return sum(tuner.trials[-1].value for tuner in tuners)

    assert first_choices(prior) < first_choices(None) / 2
    with pytest.raises(fb.FedBoTorchError, match="prior does not fit"):
        fb.Tuner(federation(space=MIXED), "oslo", prior=prior)


def test_an_old_prior_and_new_ballots_guide_a_site_together():
    terms = federation(method="ballots", sites=12, trials=4)
    broadcasts = fb.simulate(terms, bowl).broadcasts
    old = terms.prior(fb.simulate(terms, lambda site, p: p["y"]).broadcasts)
    tuner = fb.Tuner(terms, "0", prior=old)
    tuner.optimize(train, until=3)
    X, new = tuner.model().train_X, terms.prior(broadcasts)
    torch.testing.assert_close(tuner.model().prior(X), old(X))
    tuner.receive(broadcasts[0])
    both = (old(X) + new(X)) / max(1, old.trust + new.trust)
    torch.testing.assert_close(tuner.model().prior(X), both)
    assert tuner.ask().metadata["source"] == "local"


def test_an_unregistered_method_of_your_own_runs_and_resumes(tmp_path):
    class Centre(fb.Method):
        def suggest(self, sites, broadcasts):
            return torch.full((len(sites), 2), 0.5)

    terms = federation(method=Centre(), trials=6)
    fb.Tuner(terms, "oslo", storage=tmp_path / "a.db").optimize(train)
    resumed = fb.Tuner(terms, "oslo", storage=tmp_path / "a.db")
    assert resumed.trials[-1].params == {"x": 0.5, "y": 0.5}
    with pytest.raises(fb.FedBoTorchError, match="got 'Centre'"):
        fb.Tuner.open(tmp_path / "a.db")
