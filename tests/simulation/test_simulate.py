import functools
import math
import random

import numpy as np
import pytest
import torch

import fedbotorch as fb
from fedbotorch.simulation import run as loop
from fedbotorch.trials import History
from tests.helpers import (
    LISTED,
    METHODS,
    MIXED,
    MODEL_BASED,
    PRIVACY,
    SQUARE,
    bowl,
    private,
    run,
    tried,
)

each_method = pytest.mark.parametrize("method", METHODS)


@each_method
@pytest.mark.parametrize("space", [MIXED, LISTED], ids=["mixed", "list"])
def test_a_batch_of_n_equals_n_batches_of_one(method, space, monkeypatch):
    def failing_bowl(site, params):
        return None if params["x"] > 0.9 else bowl(site, params)

    privacy = private(method, fb.Privacy(noise_multiplier=0.3, delta=1e-5))
    together = run(method, failing_bowl, space, 3, 13, privacy=privacy)
    monkeypatch.setattr(loop, "_MAX_BATCH", 1)
    apart = run(method, failing_bowl, space, 3, 13, privacy=privacy)
    assert apart.trials == together.trials
    for a, b in zip(apart.broadcasts, together.broadcasts, strict=True):
        assert torch.equal(a.vectors, b.vectors)


@pytest.mark.parametrize("method", ["alone", "ballots", "shared-prior"])
def test_the_hyperparameter_cache_changes_no_result(method, monkeypatch):
    cached = run(method, sites=2, trials=26)
    finish = History.finish

    def forgetful(self, *trial):
        self.cache = {}
        finish(self, *trial)

    monkeypatch.setattr(History, "finish", forgetful)
    assert run(method, sites=2, trials=26).trials == cached.trials


@each_method
def test_the_order_of_sites_changes_nothing(method):
    names = ["oslo", "lyon", "graz", "bath", "turin"]
    forward = run(method, sites=names, privacy=private(method))
    backward = run(method, sites=names[::-1], privacy=private(method))
    assert forward.trials == backward.trials
    assert list(backward.trials) == names[::-1]
    assert torch.equal(forward.values, backward.values.flip(0))


@pytest.mark.parametrize("method", ["shared-prior", "fts-de"])
def test_the_federations_seed_keys_the_draws_and_the_servers_only_the_noise(method):
    def first_broadcast(server_seed, **terms):
        result = run(method, trials=6, options={"seed": server_seed}, **terms)
        return result.broadcasts[0].vectors.tolist()

    assert first_broadcast(0) == first_broadcast(1) != first_broadcast(0, seed=1)
    assert first_broadcast(0, privacy=PRIVACY) == first_broadcast(0, privacy=PRIVACY)
    assert first_broadcast(0, privacy=PRIVACY) != first_broadcast(1, privacy=PRIVACY)


@each_method
def test_no_global_state_is_used_or_changed(method):
    expected = run(method).trials
    torch.manual_seed(99)
    states = torch.get_rng_state(), random.getstate()
    with torch.inference_mode():
        assert run(method).trials == expected
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]


def test_the_objective_can_train():
    def train(site, params):
        weight = torch.ones((), requires_grad=True)
        (weight * params["x"]).backward()
        return weight.grad

    assert not run("alone", train, trials=7).values.isnan().any()


@functools.cache
def final_loss(method, space):
    return run(method, space=space, sites=8, trials=30).best_values[:, -1].mean()


@pytest.mark.parametrize("method", MODEL_BASED)
@pytest.mark.parametrize("space", [SQUARE, MIXED], ids=["square", "mixed"])
def test_every_model_beats_random_search_by_far(method, space):
    assert final_loss(method, space) < final_loss("random", space) / 5


def test_the_result_is_in_the_users_direction():
    low = run("shared-prior")
    high = run("shared-prior", lambda *job: -bowl(*job), direction="maximize")
    assert tried(low) == tried(high)
    assert (low.values.shape, low.values.dtype) == ((4, 12), torch.float64)
    assert torch.equal(low.values, -high.values)
    assert torch.equal(low.best_values, low.values.cummin(-1).values)
    assert torch.equal(high.best_values, high.values.cummax(-1).values)
    assert low.best["2"].id == high.best["2"].id == low.values[2].argmin()
    assert low.best["2"].value == bowl("2", low.best["2"].params)
    assert [trial.id for trial in low.trials["2"]] == list(range(12))


def test_the_epsilon_spent():
    assert run("alone", privacy=PRIVACY).epsilon == 0
    assert run("fts", trials=5).epsilon == 0
    assert run("fts").epsilon == run("ballots").epsilon == math.inf
    voted = run("ballots", privacy=fb.Privacy(epsilon=3))
    assert voted.epsilon == voted.replacement_epsilon == 3
    noised = run("fts-de", privacy=PRIVACY)
    assert [broadcast.round for broadcast in noised.broadcasts] == list(range(7))
    assert noised.epsilon == fb.privacy.epsilon(1.0, 0.35, 7, 1e-5)
    assert noised.replacement_epsilon == fb.privacy.epsilon(0.5, 0.35, 7, 1e-5)
    assert (
        2.99
        < run("shared-prior", privacy=fb.Privacy(epsilon=3, delta=1e-5)).epsilon
        <= 3
    )


@pytest.mark.parametrize("method", ["ballots", "shared-prior", "fts-de"])
def test_a_site_reaches_the_others_only_through_its_updates(method):
    def other_data(site, params):
        return -bowl(site, params) if site == "0" else bowl(site, params)

    def others(objective, absent):
        privacy = private(method, fb.Privacy(noise_multiplier=0.1, delta=1e-5))
        result = run(
            method, objective, sites=6, privacy=privacy, options={"absent": absent}
        )
        return result.values[1:].tolist(), [
            b.vectors.tolist() for b in result.broadcasts
        ]

    assert others(bowl, {"0": range(7)}) == others(other_data, {"0": range(7)})
    assert others(bowl, {}) != others(other_data, {})


@each_method
def test_sites_can_have_their_own_budgets(method):
    result = run(method, options={"trials": {"0": 2, "1": 8, "3": 14}})
    assert [len(trials) for trials in result.trials.values()] == [2, 8, 12, 14]
    assert (~result.values.isnan()).sum(-1).tolist() == [2, 8, 12, 14]


def test_progress(capsys):
    calls = []
    run("random", trials=3, options={"progress": lambda *call: calls.append(call)})
    assert calls == [(done, 12) for done in range(1, 13)]
    assert capsys.readouterr() == ("", "")
    run("random", options={"progress": True})
    assert "100%" in capsys.readouterr().err


def test_initial_trials_form_a_latin_hypercube_of_each_sites_own():
    result = run("alone", trials=8, initial=8)
    designs = [SQUARE.encode(settings) for settings in tried(result).values()]
    for X in designs:
        assert (X * 8).long().sort(0).values.T.tolist() == [list(range(8))] * 2
    assert len(torch.cat(designs).unique(dim=0)) == 32


def test_initial_trials_follow_an_uneven_candidate_list():
    result = run("alone", space=LISTED, sites=40, trials=5)
    heights = [
        params["y"] for settings in tried(result).values() for params in settings
    ]
    assert np.median(heights) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"federation": SQUARE}, "federation must be a Federation"),
        ({"objective": 3}, "objective"),
        ({"seed": None}, "seed"),
        ({"executor": 2}, "executor"),
        ({"progress": "yes"}, "progress"),
        ({"trials": 5}, "trials must be a dict"),
        ({"trials": {"olso": 5}}, "did you mean 'oslo'"),
        ({"trials": {"oslo": 0}}, r"trials\['oslo'\]"),
        ({"absent": {"oslo": 1}}, r"absent\['oslo'\]"),
        ({"absent": {"oslo": [-1]}}, r"absent\['oslo'\]"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    federation = fb.Federation(SQUARE, ["oslo"], 5, privacy=None)
    with pytest.raises(fb.FedBoTorchError, match=message):
        fb.simulate(**{"federation": federation, "objective": bowl} | arguments)


def test_three_unlucky_first_trials_do_not_stop_the_default_method():
    calls = iter(range(99))

    def objective(site, params):
        return 1 / (next(calls) > 3)

    result = run(None, objective, sites=1, trials=6)
    assert result.values[0].isnan().tolist() == [True] * 4 + [False] * 2
