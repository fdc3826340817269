import io
import math
import sys
from functools import partial

import numpy as np
import pytest
import torch
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.stats import sem

import fedbotorch as fb
from fedbotorch.bench import figures
from fedbotorch.bench.comparison import Curves

SPACE = fb.SearchSpace(
    {
        "lr": fb.Float(1e-4, 1.0, log=True),
        "depth": fb.Int(2, 8, step=2),
        "kind": fb.Choice(["$a_$", None, "best"]),
    }
)


def loss(site, params):
    penalty = (params["kind"] != "best") + int(site) / 100
    return math.log10(params["lr"] / 0.01) ** 2 + penalty


def run(seed=0, *, objective=loss, sites=4, trials=7, noise=None, **terms):
    privacy = noise and fb.Privacy(noise_multiplier=noise, delta=1e-5)
    terms.setdefault("method", "shared-prior" if noise else "random")
    federation = fb.Federation(
        SPACE, sites, trials, privacy=privacy, seed=seed, **terms
    )
    return fb.simulate(federation, objective, seed=seed)


def best_so_far(result):
    scores = [[trial.value for trial in trials] for trials in result.trials.values()]
    return np.minimum.accumulate(scores, axis=1)


def half_widths(band, x):
    corners = band.get_paths()[0].vertices
    return [np.ptp(corners[corners[:, 0] == each, 1]) / 2 for each in x]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def shared():
    return run(sites=60, trials=9, initial=8, method="shared-prior")


def test_the_exports_are_documented():
    names = fb.plots.__all__
    assert {"convergence", "gossip_graph", "prior", "privacy_utility", "regret"} < {
        *names
    }
    assert all("ax:" in getattr(fb.plots, name).__doc__ for name in names)


def test_one_result_has_a_band_over_sites(ax):
    result = run()
    assert fb.plots.convergence(result, ax=ax) is ax
    (line,), best = ax.lines, best_so_far(result)[:, 4:]
    assert list(line.get_xdata()) == [5, 6, 7]
    assert line.get_ydata() == pytest.approx(best.mean(0))
    assert half_widths(ax.collections[0], [5, 6, 7]) == pytest.approx(sem(best))
    assert ax.get_legend().get_title().get_text().endswith("over sites")
    assert "lower is better" in ax.get_ylabel()


def test_repeats_have_a_band_over_seeds(ax):
    results = [run(seed) for seed in range(3)]
    fb.plots.convergence({"mine": iter(results)}, ax=ax)
    means = np.array([best_so_far(result)[:, 4:].mean(0) for result in results])
    assert ax.lines[0].get_ydata() == pytest.approx(means.mean(0))
    assert half_widths(ax.collections[0], [5, 6, 7]) == pytest.approx(sem(means))
    assert legend(ax) == ["mine"]
    assert ax.get_legend().get_title().get_text().endswith("over seeds")


def test_lines_are_named_by_method_and_budget_and_keep_their_colours_apart(ax):
    private = run(noise=2.0)
    fb.plots.convergence([run(), private, run(1), run(method="shared-prior")], ax=ax)
    fb.plots.convergence({"later": run(2)}, ax=ax)
    assert legend(ax) == [
        "random",
        f"shared-prior, ε = {private.epsilon:.3g}",
        "shared-prior, no privacy",
        "later",
    ]
    looks = [(to_hex(line.get_color()), line.get_linestyle()) for line in ax.lines]
    assert len(set(looks)) == 4
    assert len({colour for colour, _ in looks}) == 3


def test_a_site_without_a_score_is_left_out(ax):
    def gain(site, params):
        return None if site == "0" else -loss(site, params)

    fb.plots.convergence(run(objective=gain, direction="maximize"), ax=ax)
    others = -best_so_far(run())[1:, 4:]
    assert ax.lines[0].get_ydata() == pytest.approx(others.mean(0))
    assert half_widths(ax.collections[0], [5, 6, 7]) == pytest.approx(sem(others))
    assert "higher is better" in ax.get_ylabel()


@pytest.mark.parametrize("plot", ["convergence", "privacy_utility"])
@pytest.mark.parametrize(
    "terms", [{"sites": 1, "trials": 1}, {"objective": lambda site, params: None}]
)
def test_next_to_no_data_draws_without_a_warning(ax, plot, terms):
    getattr(fb.plots, plot)({"$a_$": run(**terms)}, ax=ax)
    ax.figure.savefig(io.BytesIO(), dpi=20)
    assert len(ax.lines) == 1


def test_privacy_utility_has_a_point_for_each_budget_and_lines_across(ax):
    budgets = [[run(seed, noise=noise) for seed in range(2)] for noise in (1.0, 20.0)]
    alone, open_ = run(), run(method="shared-prior")
    everything = [*budgets[0], *budgets[1], alone, open_]
    assert fb.plots.privacy_utility(everything, ax=ax) is ax
    lines = {line.get_label(): line for line in ax.lines}
    scores = np.array(
        [[best_so_far(r)[:, 5:].mean() for r in b] for b in budgets[::-1]]
    )
    x, y = lines["shared-prior"].get_data()
    assert list(x) == [budgets[1][0].epsilon, budgets[0][0].epsilon]
    assert y == pytest.approx(scores.mean(1))
    bars = [np.ptp(bar[:, 1]) / 2 for bar in ax.collections[0].get_segments()]
    assert bars == pytest.approx(sem(scores, axis=1))
    for label, result in (("random", alone), ("shared-prior, no privacy", open_)):
        level = best_so_far(result)[:, 5:].mean()
        assert lines[label].get_ydata() == pytest.approx([level, level])
    assert ax.get_xscale() == "log"


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (list, "number of results"),
        (dict, "number of results"),
        (lambda: {"a": run(), "b": []}, "number of results"),
        (lambda: [run().values], "each result must be a SimulationResult"),
        (lambda: [run(), run(trials=6)], "differ in their trials"),
        (lambda: [run(), run(sites=2)], "differ in their number of sites"),
        (lambda: {"a": [run(), run(method="alone")]}, "differ in their method"),
        (lambda: [run(), run(direction="maximize")], "all minimize"),
    ],
)
def test_what_cannot_be_compared_is_refused(ax, results, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        fb.plots.convergence(results(), ax=ax)


@pytest.mark.parametrize("name", SPACE.parameters)
def test_the_prior_is_averaged_over_the_other_parameters(ax, shared, name):
    assert fb.plots.prior(shared.federation, shared.broadcasts, name, ax=ax) is ax
    x, y = ax.lines[0].get_data()
    values = SPACE.parameters["kind"].options if name == "kind" else x.tolist()
    grid = [
        {"lr": lr, "depth": depth, "kind": kind}
        for lr in 10 ** np.linspace(-3.95, -0.05, 40)
        for depth in (2, 4, 6, 8)
        for kind in SPACE.parameters["kind"].options
    ]
    prior = shared.federation.prior(shared.broadcasts)
    for index in (0, len(values) // 2, -1):
        X = SPACE.encode([params | {name: values[index]} for params in grid])
        assert y[index] == pytest.approx(prior(X).mean().item(), abs=0.02)
    ax.figure.savefig(io.BytesIO(), dpi=20)


def test_the_prior_is_in_each_parameters_own_units(shared):
    lr, depth, kind = axes = Figure().subplots(1, 3)
    for name, ax in zip(SPACE.parameters, axes, strict=True):
        fb.plots.prior(shared.federation, shared.broadcasts, name, ax=ax)
    x, y = lr.lines[0].get_data()
    assert (lr.get_xscale(), x[0], x[-1]) == ("log", 1e-4, 1.0)
    assert 0.003 < x[y.argmax()] < 0.03
    assert depth.get_xscale() == "linear"
    assert list(depth.lines[0].get_xdata()) == [2, 4, 6, 8]
    labels = [label.get_text() for label in kind.get_xticklabels()]
    assert labels[1:] == ["None", "best"]
    assert kind.lines[0].get_ydata().argmax() == 2


def test_the_prior_of_a_candidate_list_shows_its_values_only(ax):
    listed = [{"x": 0.7}, {"x": 0.1}, {"x": 0.25}]
    space = fb.SearchSpace({"x": fb.Float(0, 1)}, candidates=listed)
    fb.plots.prior(fb.Federation(space, 2, 6, privacy=None), [], "x", ax=ax)
    assert ax.lines[0].get_xdata().tolist() == [0.1, 0.25, 0.7]


def test_ballots_are_drawn_from_a_result_or_from_a_board(ax, tmp_path):
    federation = fb.Federation(SPACE, 12, 3, privacy=None)
    result = fb.simulate(federation, loss)
    for site in federation.sites:
        fb.Tuner(federation, site, board=tmp_path).optimize(partial(loss, site))
    for heard in (result.broadcasts, fb.Board(tmp_path).read(federation)):
        fb.plots.prior(federation, heard, "lr", ax=ax)
    (x, y), (_, from_board) = (line.get_data() for line in ax.lines)
    assert from_board == pytest.approx(y)
    assert 0.003 < x[y.argmax()] < 0.03


def test_runs_with_ballots_are_named_by_their_epsilon(ax):
    budgets = [fb.Privacy(epsilon=epsilon) for epsilon in (1, 3)]
    results = [
        fb.simulate(fb.Federation(SPACE, 2, 4, privacy=b), loss) for b in budgets
    ]
    fb.plots.convergence(results, ax=ax)
    assert legend(ax) == ["ballots, ε = 1", "ballots, ε = 3"]
    ax = fb.plots.privacy_utility(results, ax=Figure().subplots())
    assert list(ax.lines[0].get_xdata()) == [1, 3]


def test_bad_arguments_are_named(ax, shared):
    with pytest.raises(fb.FedBoTorchError, match="did you mean 'depth'"):
        fb.plots.prior(shared.federation, shared.broadcasts, "dept", ax=ax)
    with pytest.raises(fb.FedBoTorchError, match="federation must be a Federation"):
        fb.plots.prior(shared, shared.broadcasts, "lr", ax=ax)
    with pytest.raises(fb.FedBoTorchError, match="shared-prior"):
        fb.plots.prior(run().federation, [], "lr", ax=ax)
    with pytest.raises(fb.FedBoTorchError, match="ax must be an Axes"):
        fb.plots.convergence(shared, ax=ax.figure)


@pytest.mark.parametrize("plot", ["convergence", "privacy_utility", "prior"])
def test_without_axes_a_figure_is_made_or_the_extra_named(shared, monkeypatch, plot):
    arguments = (shared.federation, [], "kind") if plot == "prior" else (shared,)
    plt.switch_backend("agg")
    ax = getattr(fb.plots, plot)(*arguments)
    assert ax.figure is plt.gcf()
    plt.close(ax.figure)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(fb.FedBoTorchError, match=r'pip install "\.\[plot\]"'):
        getattr(fb.plots, plot)(*arguments)


def test_a_benchmarks_picture_shows_its_curves(monkeypatch, tmp_path):
    saved = []
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *_, **__: saved.append(figure)
    )
    losses = torch.rand(12, 3, 4, generator=torch.Generator().manual_seed(0)).double()
    curves = [Curves(f"method {n}", n + 1.0, each) for n, each in enumerate(losses)]
    figures.save(tmp_path / "out.png", "loss", {"problem": curves}, "replace")
    left, right = saved[0].axes
    for each, line, point in zip(curves, left.lines, right.lines, strict=True):
        assert line.get_ydata() == pytest.approx([mean for mean, _ in each.by_round])
        assert point.get_xydata()[0] == pytest.approx([each.epsilon, each.score.mean])
        assert line.get_color() == point.get_color()
    assert len({to_hex(line.get_color()) for line in left.lines}) == 12


def test_privacy_utility_scores_methods_on_the_same_trials(ax):
    late, early = run(), run(method="shared-gp")
    fb.plots.privacy_utility([late, early], ax=ax)
    levels = [line.get_ydata()[0] for line in ax.lines]
    assert levels == pytest.approx(
        [best_so_far(r)[:, 5:].mean() for r in (late, early)]
    )
