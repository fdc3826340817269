"""The host program's torch settings change no result."""

import secrets
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

import networkx as nx
import pytest
import torch
from matplotlib.figure import Figure

import fedbotorch as fb
from fedbotorch.bandits.settings import POLICIES
from tests import parties
from tests.helpers import SQUARE, bowl, private, sample_data
from tests.integrations.optuna.studies import objective, settings, study_of
from tests.secure.parties import Parties

X, Y = sample_data(5)
MEANS = [[0.2, 0.8], [0.3, 0.7]]


@contextmanager
def other_device():
    """The meta device stands in for a GPU."""
    torch.set_default_device("meta")
    try:
        yield
    finally:
        torch.set_default_device(None)


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


SETTINGS = pytest.mark.parametrize("setting", [other_device, deterministic])


def federation(method="shared-gp"):
    # A new space each time, so that nothing comes from a cache.
    space = fb.SearchSpace({"x": fb.Float(0, 1), "y": fb.Float(0, 1, step=0.01)})
    return fb.Federation(space, 2, 7, privacy=private(method), method=method)


def simulated(method):
    result = fb.simulate(terms := federation(method), bowl)
    found = [
        result.trials,
        result.best_values.tolist(),
        result.best_values_at([3]).tolist(),
        repr(result),
    ]
    if method != "fts-de":
        ax = fb.plots.prior(terms, result.broadcasts, "x", ax=Figure().subplots())
        found += [terms.recommend(result.broadcasts), list(ax.lines[0].get_ydata())]
    return found


def real():
    terms = federation()
    tuners = [fb.Tuner(terms, site) for site in terms.sites]
    trials = parties.campaign(tuners, fb.Server(terms, insecure_seed=0))
    fb.Server(terms).release(0, min_updates=0).to_json()
    mean = tuners[0].model().posterior(terms.space.bounds).mean
    return trials, tuners[0].diagnostics(), mean.tolist()


def voted():
    space = fb.SearchSpace(SQUARE.parameters)
    terms = fb.Federation(space, 2, 5, privacy=None, name=secrets.token_hex())
    with TemporaryDirectory() as board:
        for site in terms.sites:
            (tuner := fb.Tuner(terms, site, board=board)).optimize(parties.train)
    return tuner.trials, tuner.diagnostics(), tuner.ballot.choice


def studied():
    (
        study := study_of(
            fb.Federation(fb.SearchSpace(SQUARE.parameters), 1, 6, privacy=None)
        )
    ).optimize(objective, n_trials=6)
    return settings(study), study.sampler.update(study, 0)


def bandits(policy):
    result = fb.bandits.simulate(
        MEANS,
        nx.complete_graph(2),
        policy=policy,
        horizon=60,
        epsilon=epsilon_of(policy),
        runs=2,
    )
    return result.regret.tolist(), repr(result)


def epsilon_of(policy):
    return (
        1.0
        if policy in ("fed-ucb", "elimination", "laplace-ucb", "naive-ucb")
        else None
    )


def agent():
    made = fb.bandits.Agent(
        nx.path_graph(2), 0, 2, horizon=9, epsilon=1, policy="fed-ucb"
    )
    made.observe(arm := made.choose(), 0.5)
    return arm


def sampled():
    linear = fb.models.BayesianLinearModel(X, Y, fb.models.RandomFeatures(2))
    models = (linear, fb.models.SharedPriorGP(X, fb.models.warp(Y), None))
    return [
        fb.acquisition.ThompsonSampling(m, seed=0)(X[:, None]).tolist() for m in models
    ]


@pytest.mark.parametrize(
    "work",
    [
        *(
            partial(simulated, method)
            for method in ("ballots", "shared-gp", "shared-prior", "fts-de")
        ),
        *(partial(bandits, policy) for policy in POLICIES),
        real,
        voted,
        studied,
        agent,
        sampled,
    ],
)
def test_the_result_is_the_same(work):
    found = []
    for setting in (other_device, deterministic):
        with setting():
            found.append(work())
    assert found == [work()] * 2


@SETTINGS
def test_a_secure_campaign_runs(setting, tmp_path):
    with setting():
        assert len(Parties(tmp_path).campaign()[0].broadcasts) == 2


def test_the_users_own_code_keeps_its_device():
    seen = set()

    def note(*_):
        seen.add(torch.empty(1).device.type)
        return 0.5

    with other_device():
        fb.simulate(federation(), note)
        fb.Tuner(federation(), "0").optimize(note)
        note()
    assert seen == {"meta"}
