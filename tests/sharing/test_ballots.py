"""What a ballot says, and what is made of the ballots."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.sharing.ballots import decoding, method
from fedbotorch.sharing.ballots.optimizer import BallotGP
from fedbotorch.space.encoded import graded_columns
from tests.helpers import LISTED, MIXED, SQUARE, bowl, run, sample_data, tried

PRIVACY = fb.Privacy(epsilon=3)
CONDITIONAL = fb.SearchSpace(
    {
        "x": fb.Float(0, 1),
        "y": fb.Float(0, 1),
        "layers": fb.Int(1, 3),
        "third": fb.Int(8, 64, when={"layers": [3]}),
    }
)


def terms(space=SQUARE, sites=("a", "b"), trials=6, **more):
    return fb.Federation(space, sites, trials, **{"privacy": None} | more)


def voted(federation, objective, site="a"):
    tuner = fb.Tuner(federation, site)
    tuner.optimize(objective, until=federation.schedule[0])
    return tuner, tuner.update(0)


def test_ballots_are_the_default_and_need_no_delta():
    assert terms(privacy=PRIVACY).method == fb.Ballots()
    assert terms(privacy=PRIVACY).cost() == 3
    with pytest.raises(fb.FedBoTorchError, match="needs a delta"):
        terms(privacy=PRIVACY, method="shared-gp")


@pytest.mark.parametrize("space", [SQUARE, MIXED, LISTED, CONDITIONAL])
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_a_site_votes_for_the_best_of_its_public_settings(space, direction):
    federation = terms(space, direction=direction)
    tuner, ballot = voted(federation, lambda p: bowl("a", p))
    assert ballot.settings == federation.public_settings("a")
    assert ballot.settings == [trial.params for trial in tuner.trials]
    assert ballot.settings != federation.public_settings("b")
    best = (min if direction == "minimize" else max)(
        ballot.settings, key=lambda p: bowl("a", p)
    )
    assert ballot.settings[ballot.choice] == best
    assert tuner.ballot == ballot == fb.Ballot.from_json(ballot.to_json())


def test_nothing_but_the_choice_depends_on_the_site():
    federation, ballots = terms(MIXED, start=[{"x": 0.5}]), []
    for sign in (1, -1):
        tuner = fb.Tuner(federation, "a")
        tuner.add({"x": 0.5, "y": 0.5 + sign / 4, "width": 9, "kind": 3}, sign)
        tuner.enqueue({"y": 0.5 - sign / 4})
        tuner.optimize(lambda p, sign=sign: sign * p["y"])
        ballots.append(tuner.update(0))
        own = [trial.params for trial in tuner.trials]
        assert all(each in own for each in ballots[-1].settings)
    assert ballots[0].choice != ballots[1].choice
    assert replace(ballots[0], choice=ballots[1].choice) == ballots[1]


def test_a_failure_ranks_last_and_ties_are_broken_at_random():
    federation = terms()
    X = SQUARE.encode(federation.public_settings("a"))

    def choices(*scores):
        Y = torch.tensor([scores], dtype=torch.float64)
        site = federation.batch(["a"], X=X[None], Y=Y)
        return Counter(federation.round(0).updates(site)[0].choice for _ in range(60))

    assert choices(math.nan, -1e300, math.nan).keys() == {1}
    assert choices(2, 1, 2).keys() == {0, 2}
    assert choices(math.nan, math.nan, math.nan).keys() == {0, 1, 2}
    assert voted(federation, lambda p: None)[1].choice in range(3)


def test_a_setting_that_breaks_a_limit_loses():
    federation = terms(limits={"size": (None, 1)})
    worst = max(federation.public_settings("a"), key=lambda p: p["x"])
    _, ballot = voted(federation, lambda p: {"value": p["x"], "size": 2 * (p != worst)})
    assert ballot.settings[ballot.choice] == worst


def test_with_two_objectives_a_setting_that_dominates_wins():
    federation = terms(direction={"loss": "minimize", "speed": "maximize"})
    _, ballot = voted(federation, lambda p: {"loss": p["x"], "speed": -(p["x"] ** 2)})
    assert ballot.settings[ballot.choice] == min(ballot.settings, key=lambda p: p["x"])


def test_with_steps_a_site_votes_on_eight_short_trainings_even_if_one_fails():
    federation = terms(steps=27)
    settings = federation.public_settings("a")

    def train(params):
        if params == settings[0]:
            return None
        return (params["x"] + 1 / step for step in range(1, 28))

    tuner, ballot = voted(federation, train)
    assert [trial.step for trial in tuner.trials] == [0] + [3] * 7
    assert settings[ballot.choice] == min(settings[1:], key=lambda p: p["x"])
    (broadcast,) = fb.simulate(federation, lambda site, p: train(p)).broadcasts
    assert broadcast.vectors[0, 0] == ballot.choice


def test_a_site_with_only_earlier_trials_votes_by_its_model():
    tuner = fb.Tuner(terms(), "a")
    for x, y in itertools.product(np.linspace(0, 1, 5).tolist(), repeat=2):
        tuner.add({"x": x, "y": y}, x)
    ballot = tuner.update(0)
    assert ballot.settings[ballot.choice] == min(ballot.settings, key=lambda p: p["x"])


def test_simulated_votes_are_as_noisy_as_real_ones():
    result = run("ballots", sites=600, trials=3, privacy=fb.Privacy(epsilon=1))
    (broadcast,) = result.broadcasts
    truthful = [
        result.best[voter.site].id == choice
        for voter, choice in zip(broadcast.voters, broadcast.vectors[0], strict=True)
    ]
    assert np.mean(truthful) == pytest.approx(math.e / (math.e + 2), abs=0.05)
    assert result.epsilon == result.replacement_epsilon == 1


def test_a_simulation_equals_real_sites_that_advance_together(tmp_path):
    federation = terms(MIXED, ["a", "b", "c"])
    tuners = [fb.Tuner(federation, site, board=tmp_path) for site in federation.sites]
    for until in (3, 6):
        for tuner in tuners:
            tuner.optimize(lambda p, site=tuner.site: bowl(site, p), until=until)
    real = {tuner.site: [t.params for t in tuner.trials] for tuner in tuners}
    assert real == tried(fb.simulate(federation, bowl))


@pytest.mark.parametrize(("options", "epsilon"), [(2, math.inf), (3, 3.0), (8, 1.0)])
def test_a_votes_correlation_with_the_scores_is_that_of_random_scores(options, epsilon):
    generator, count = np.random.default_rng(0), 40_000
    scores = generator.normal(size=(count, options))
    is_uniform = generator.uniform(size=count) < options / (
        math.exp(epsilon) + options - 1
    )
    said = np.where(is_uniform, generator.integers(0, options, count), scores.argmax(1))
    centred = scores - scores.mean(1, keepdims=True)
    found = np.corrcoef(np.eye(options)[said].ravel(), centred.ravel())[0, 1]
    assert decoding.correlation(options, epsilon) == pytest.approx(found, abs=0.01)


def test_many_votes_recover_the_function_that_the_sites_share():
    def common(X):
        return (4 * X[..., 0]).sin() - 2 * (X[..., 1] - 0.7) ** 2

    def objective(site, params):
        return -math.sin(4 * params["x"]) + 2 * (params["y"] - 0.7) ** 2

    result = run("ballots", objective, sites=400, trials=3, privacy=PRIVACY)
    prior, X = result.federation.prior(result.broadcasts), keyed.sobol(("X",), 512, 2)
    # Votes cannot tell bad settings from worse ones, since neither kind ever wins.
    assert torch.stack([prior(X), common(X)]).corrcoef()[0, 1] > 0.75
    assert prior.trust > 0.99
    assert prior(X).mean().abs() < 0.02
    [best] = result.federation.recommend(result.broadcasts)
    assert best["x"] == pytest.approx(math.pi / 8, abs=0.1)
    assert best["y"] == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize("space", [MIXED, CONDITIONAL])
def test_the_prior_that_comes_with_the_regressors_is_the_prior_itself(space):
    result = run("ballots", space=space, trials=3)
    prior = fb.Ballots().prior(result.federation.context, result.broadcasts)
    X, Y = sample_data(2, 9, dim=space.dim)
    options = {"decoded": prior, "graded": graded_columns(space.domain)}
    options["hyperparameters"] = X.new_zeros(2, space.dim + 2)
    together, apart = (
        BallotGP(X[:, :6], Y[:, :6], each, **options).posterior(X[:, 6:])
        for each in (prior, lambda X: prior(X))
    )
    assert prior.spread > 0.1
    assert_close(together.mean, apart.mean)
    assert_close(together.variance, apart.variance)


def test_random_votes_earn_no_trust():
    result = run("ballots", lambda site, p: 0.0, sites=400, trials=3, privacy=PRIVACY)
    prior = result.federation.prior(result.broadcasts)
    assert prior.trust < 0.05
    assert prior(keyed.sobol(("X",), 512, 2)).std() < 0.05


def test_ballots_help_and_the_gain_comes_from_the_votes():
    def regret(epsilon):
        privacy = fb.Privacy(epsilon=epsilon)
        result = run("ballots", bowl, MIXED, sites=40, trials=6, privacy=privacy)
        return result.best_values[:, 3:].mean()

    assert regret(3) < 0.75 * regret(1e-6)


def test_ballots_give_one_prior_however_they_arrive_and_are_decoded_once():
    federation, X = terms(sites=["a", "b", "c"]), keyed.sobol(("X",), 8, 2)
    ballots = [voted(federation, lambda p: p["x"], s)[1] for s in federation.sites]
    first = fb.Server(federation).release(0, ballots[:2])
    expected, decodings = (
        federation.prior(ballots)(X),
        method._prior.cache_info().misses,
    )
    for given in (ballots[::-1] * 2, [first, ballots[2]], [ballots[2], first, first]):
        assert_close(federation.prior(given)(X), expected)
    assert method._prior.cache_info().misses == decodings
    assert not federation.prior([first])(X).allclose(expected)


def test_a_ballot_on_other_settings_is_refused():
    federation = terms()
    _, ballot = voted(federation, lambda p: p["x"])
    with pytest.raises(fb.FedBoTorchError, match="not those that its site was due"):
        federation.prior([replace(ballot, site="b")])


def test_common_settings_begin_with_the_starts_and_are_ranked_by_their_votes():
    start = [{"x": 0.1, "y": 0.5}, {"x": 0.5, "y": 0.5}]
    federation = terms(sites=6, start=start, method=fb.Ballots(common=True))
    settings = federation.public_settings("0")
    assert settings[:2] == start
    assert all(federation.public_settings(s) == settings for s in federation.sites)
    wishes = dict(zip(federation.sites, [2, 0, 2, 1, 2, 0], strict=True))
    result = fb.simulate(federation, lambda s, p: float(p != settings[wishes[s]]))
    ranked = federation.recommend(result.broadcasts, count=9)
    assert ranked == [settings[2], settings[0], settings[1]]


def test_a_space_with_fewer_settings_than_a_ballot_still_works():
    space = fb.SearchSpace({"kind": fb.Choice(["a", "b"])})
    result = run("ballots", lambda s, p: float(p["kind"] == "a"), space, 9, trials=4)
    assert result.federation.recommend(result.broadcasts) == [{"kind": "b"}]
