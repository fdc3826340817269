import math

import numpy as np
import pytest

import fedbotorch as fb
from fedbotorch.trials import Measurement, curves
from tests import parties
from tests.helpers import METHODS, PRIVACY, bowl
from tests.training import STEPS, TWO, epochs, federation, sized, traded


@pytest.mark.parametrize(
    ("steps", "rungs"), [(1, []), (2, [1]), (10, [2, 4]), (27, [3, 9])]
)
def test_the_rungs_lie_at_a_ninth_and_a_third(steps, rungs):
    assert fb.SuccessiveHalving().rungs(steps) == rungs


def test_the_design_is_screened_and_its_best_then_runs_in_full():
    trials = fb.simulate(federation(), epochs).trials["oslo"]
    screened, promoted = trials[:8], trials[8]
    assert {(t.state, t.value, t.cost) for t in screened} == {("stopped", None, 1 / 9)}
    assert promoted.params == min(screened, key=lambda t: t.curve[0]).params
    assert (promoted.state, promoted.metadata["source"]) == ("complete", "promoted")
    assert promoted.curve == list(epochs("oslo", promoted.params))


@pytest.mark.parametrize("least", [0.75, 2])
def test_the_first_full_training_meets_the_limit_if_a_screened_one_did(least):
    terms = federation(sites=6, trials=3, limits={"size": (least, None)})
    for trials in fb.simulate(terms, sized).trials.values():
        screened, promoted = trials[:8], trials[8]
        assert promoted.metadata["source"] == "promoted"
        meeting = [t for t in screened if t.params["x"] >= least]
        assert bool(meeting) == (least < 1)
        if meeting:
            assert promoted.params == min(meeting, key=lambda t: t.curve[0]).params


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 10, 28])
@pytest.mark.parametrize("trials", [1, 2, 3])
def test_a_site_keeps_to_its_budget_reaches_every_round_and_has_a_result(steps, trials):
    ran = []

    def objective(site, params):
        for _ in range(steps):
            ran.append(site)
            yield bowl(site, params)

    terms = federation(sites=1, trials=trials, steps=steps)
    result = fb.simulate(terms, objective)
    assert (trials - 1) * steps < len(ran) <= trials * steps
    assert sum(t.cost for t in result.trials["0"]) * steps == pytest.approx(len(ran))
    assert all(after * steps <= len(ran) for after in terms.schedule)
    assert result.best["0"].state == "complete"


def test_stopping_closes_the_generator_and_one_number_costs_a_training():
    closed = []

    def objective(site, params):
        try:
            yield from epochs(site, params)
        finally:
            closed.append(params)

    trials = fb.simulate(federation(sites=1), objective).trials["0"]
    assert closed == [trial.params for trial in trials]
    trials = fb.simulate(federation(sites=1), bowl).trials["0"]
    assert [(t.state, t.cost) for t in trials] == [("complete", 1)] * 5


def test_stopping_finds_better_settings_for_the_same_cost():
    def regret(steps, objective):
        terms = federation(sites=16, steps=steps, method="alone")
        best = fb.simulate(terms, objective).best
        return np.mean([bowl(site, trial.params) for site, trial in best.items()])

    assert regret(STEPS, epochs) < 0.2 * regret(None, bowl)


def test_a_site_stops_less_where_early_scores_mislead():
    def stopped(sign):
        def objective(site, params):
            for step in range(1, STEPS + 1):
                yield (sign if step <= 3 else 1) * bowl(site, params)

        terms = federation(sites=6, trials=8, method="random")
        trials = fb.simulate(terms, objective).trials.values()
        return sum(t.state == "stopped" for own in trials for t in own[8:])

    assert stopped(-1) < 0.2 * stopped(1)


@pytest.mark.parametrize("correlation", [0.0, 0.4, 0.9])
def test_it_finds_the_correlation_although_only_the_best_go_on(correlation):
    early, noise = np.random.default_rng(0).normal(size=(2, 900))
    final = 9 + correlation * early + math.sqrt(1 - correlation**2) * noise
    trials = [
        Measurement((last,) if first > 0 else None, {1: (first,)})
        for first, last in zip(early, final, strict=True)
    ]
    assert curves.correlation(trials, 1, 1) == pytest.approx(correlation, abs=0.1)


def test_one_leader_that_ends_far_behind_casts_doubt():
    def after(final):
        stopped = [Measurement(None, {1: (float(n),)}) for n in range(8)]
        return curves.correlation([*stopped, Measurement((final,), {1: (7.0,)})], 1, 1)

    assert after(1.0) < 0.2 < 0.5 < after(9.0)


def test_a_stopped_trial_is_credited_with_what_others_gained():
    trials = {
        0: Measurement((10.0,), {1: (4.0,), 3: (8.0,)}),
        1: Measurement(None, {1: (1.0,), 3: (5.0,)}),
        2: Measurement(None, {1: (0.0,)}),
    }
    assert curves.estimates(trials, False) == {1: (7.0,), 2: (6.0,)}
    trials[3] = Measurement((-1e30,), {1: (4.0,), 3: (8.0,)})
    assert curves.estimates(trials, False) == {1: (7.0,), 2: (6.0,)}


def test_stopped_trials_alone_teach_the_summary():
    result = fb.simulate(federation(sites=12, trials=2, schedule=[0.85]), epochs)
    [best] = result.federation.recommend(result.broadcasts)
    assert math.dist(best.values(), (0.3, 0.6)) < 0.15


@pytest.mark.parametrize(
    ("terms", "objective"),
    [
        *(({"method": method}, epochs) for method in METHODS),
        ({"limits": {"size": (0.5, None)}, "start": [{"x": 0.9}]}, sized),
        ({"direction": TWO}, traded),
    ],
)
def test_the_simulator_equals_tuners_with_a_server(terms, objective, tmp_path):
    # No seed reaches a real ballot's draw.
    privacy = None if terms.get("method", "ballots") == "ballots" else PRIVACY
    agreed = federation(trials=4, privacy=privacy, **terms)
    assert fb.Federation.from_json(agreed.to_json()) == agreed
    tuners, server = parties.stored_parties(agreed, tmp_path, insecure_seed=5)
    expected = fb.simulate(agreed, objective, seed=5)
    assert parties.campaign(tuners, server, objective) == expected.trials
    assert tuners[0].front == expected.fronts["oslo"]
    assert all(
        tuner.update(0).vector.isfinite().all() for tuner in tuners if agreed.schedule
    )


@pytest.mark.parametrize(
    ("terms", "objective"),
    [
        ({}, epochs),
        ({"limits": {"size": (0.5, 0.7)}}, sized),
        ({"direction": TWO}, traded),
    ],
)
def test_an_update_has_norm_one_and_one_length_whatever_was_measured(terms, objective):
    tuner = fb.Tuner(federation(method="shared-gp", **terms), "oslo")
    tuner.optimize(lambda params: objective("oslo", params), until=2)
    vector = tuner.update(0, early=True).vector
    assert vector.norm() == pytest.approx(1)
    assert len(vector) == federation(method="shared-gp", steps=None).round(0).shape[1]


def test_a_round_that_a_site_might_not_reach_is_refused():
    with pytest.raises(fb.FedBoTorchError, match="at most 4, which every site reaches"):
        federation(schedule=[4.5])
