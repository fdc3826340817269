import pytest
from matplotlib.figure import Figure

import fedbotorch as fb
from tests.helpers import run
from tests.training import (
    OPTIMISERS,
    TWO,
    epochs,
    federation,
    optimiser_loss,
    sized,
    traded,
)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def test_the_front_is_drawn_in_the_objectives_own_units(ax):
    result = fb.simulate(federation(direction=TWO), traded)
    fb.plots.front(result.federation, result.trials["oslo"], ax=ax)
    assert drawn(ax)["front"] == [
        list(t.metrics.values()) for t in result.fronts["oslo"]
    ]
    assert ax.get_ylabel() == "speed (higher is better)"
    with pytest.raises(fb.FedBoTorchError, match="did you mean 'speed'"):
        fb.plots.front(
            result.federation, result.trials["oslo"], metrics=["error", "sped"]
        )


def test_a_limit_is_a_line_with_its_breakers_beyond_it(ax):
    terms = federation(limits={"size": (0.5, None)}, start=[{"x": 0.2}])
    fb.plots.front(terms, fb.simulate(terms, sized).trials["oslo"], ax=ax)
    assert ax.lines[-1].get_ydata() == [0.5, 0.5]
    lines = drawn(ax)
    assert max(y for _, y in lines["outside the limits"]) < 0.5 <= lines["best"][0][1]


def test_each_curve_ends_where_its_trial_did(ax):
    result = fb.simulate(federation(), epochs)
    fb.plots.curves(result.federation, trials := result.trials["oslo"], ax=ax)
    assert sorted(list(line.get_ydata()) for line in ax.lines) == sorted(
        t.curve for t in trials
    )
    assert [y for _, y in drawn(ax)["best"]] == result.best["oslo"].curve
    with pytest.raises(fb.FedBoTorchError, match="with steps="):
        fb.plots.curves(federation(steps=None), trials)


def test_with_steps_convergence_goes_by_cost(ax):
    result = fb.simulate(federation(direction={"value": "minimize"}), epochs)
    (line,) = fb.plots.convergence(result, ax=ax).lines
    assert list(line.get_xdata()) == [2, 3, 4, 5]
    for point, trials in ((0, slice(9)), (-1, slice(None))):
        bests = [
            min(t.value or 9 for t in own[trials]) for own in result.trials.values()
        ]
        assert line.get_ydata()[point] == pytest.approx(sum(bests) / 2)


@pytest.mark.parametrize(("sites", "start"), [(2, 4), (10, 2)])
def test_convergence_by_cost_waits_for_nearly_all_sites(ax, sites, start):
    def score(site, params, trial):
        return None if site == "0" and trial.number < 3 else 1 + int(site)

    result = fb.simulate(federation(sites=sites), score)
    (line,) = fb.plots.convergence(result, ax=ax).lines
    assert list(line.get_xdata()) == list(range(start, 6))
    assert line.get_ydata()[-1] == pytest.approx((sites + 1) / 2)


def test_the_prior_of_a_conditional_parameter_is_drawn_where_it_exists(ax):
    result = run("shared-gp", optimiser_loss, OPTIMISERS, sites=30, trials=9)
    for name in ("decay", "schedule"):
        fb.plots.prior(result.federation, result.broadcasts, name, ax=ax)
    decay, schedule = (line.get_xydata() for line in ax.lines)
    assert decay[decay[:, 1].argmax(), 0] == pytest.approx(0.7, abs=0.15)
    assert schedule[1, 1] > schedule[0, 1]
