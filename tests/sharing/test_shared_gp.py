import itertools
import math

import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from scipy.stats import multivariate_normal, norm, rankdata, zscore
from torch.testing import assert_close

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.acquisition import improvement
from fedbotorch.models.guided import GuidedGP
from fedbotorch.sharing.features import Features
from fedbotorch.sharing.posterior import posterior
from fedbotorch.sharing.shared_gp import decoding
from fedbotorch.sharing.shared_gp.summary import summary
from tests.helpers import LISTED, MIXED, SQUARE, bowl, run, sample_data

BUDGET = fb.Privacy(epsilon=3, delta=1e-5)
POINTS = sample_data(4000, seed=5)[0]


def cube(dim):
    return fb.SearchSpace({f"x{i}": fb.Float(0, 1) for i in range(dim)})


def kernel_of(features, X):
    design = features(X) * features.variances.sqrt()
    return design @ design.T


@pytest.mark.parametrize("dim", [1, 2, 4])
def test_the_features_are_the_documented_ones(dim):
    """Against all products, listed in full, with the cosines' exact means."""
    X, ks = sample_data(30, dim=dim)[0], np.arange(1, 17)
    spectrum = (1 + (ks / 2) ** 2) ** -2.5
    spectrum /= spectrum.sum()
    means = np.cos(np.pi * ks / 2) * np.sinc(0.4 * ks)
    effects = -(2**0.5) * (
        np.cos(np.pi * ks * (0.1 + 0.8 * X.numpy()[..., None])) - means
    )
    terms = [
        (0.12 ** (order - 1) * spectrum[list(harmonics)].prod(), columns, harmonics)
        for order in (1, 2, 3)
        for columns in itertools.combinations(range(dim), order)
        for harmonics in itertools.product(range(16), repeat=order)
    ]
    variances = sorted((term[0] for term in terms), reverse=True)
    floor = variances[64] * (1 + 1e-9) if len(terms) > 64 else 0
    kept = [(v, effects[:, c, h].prod(1)) for v, c, h in terms if v > floor]
    products = sum(v * np.outer(values, values) for v, values in kept)
    middle = effects[..., 1].sum(1) / dim**0.5
    expected = 0.9 * products / sum(v for v, _ in kept) + 0.1 * np.outer(middle, middle)

    features = Features(cube(dim).domain)
    assert len(features.variances) == len(kept) + 1
    assert_close(kernel_of(features, X).numpy(), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("options", [2, 5, 200])
def test_a_choice_gets_no_order(options):
    features = Features(fb.SearchSpace({"c": fb.Choice(range(options))}).domain)
    eye = torch.eye(options, dtype=torch.float64)
    assert_close(kernel_of(features, eye), (options * eye - 1) / (options - 1))


@pytest.mark.parametrize("dim", [6, 30, 100])
def test_a_large_space_keeps_few_features_and_treats_its_parameters_alike(dim):
    features, X = Features(cube(dim).domain), sample_data(5, dim=dim)[0]
    assert dim < len(features.variances) <= max(64, dim) + 1
    plain, turned = (kernel_of(features, x) for x in (X, X.roll(1, -1)))
    assert_close(plain, turned, atol=0.01, rtol=0)


@pytest.mark.parametrize("space", [cube(1), SQUARE, cube(3), MIXED, cube(30)])
def test_the_quick_terms_sum_to_the_weighted_features(space):
    features, X = Features(space.domain), sample_data(3, 5, dim=space.dim)[0]
    weights = keyed.normal((0,), len(features.variances))
    assert_close(features.terms_of(weights)(X).sum(-1), features(X) @ weights)


@pytest.mark.parametrize("trials", [3, 9, 90])
def test_a_summary_is_the_documented_unit_vector(trials):
    features, (X, Y) = Features(SQUARE.domain), sample_data(trials)
    ranks = zscore(norm.ppf((rankdata(Y[:, 0]) - 0.5) / trials))
    weights = np.exp(0.8 * (0.6 * ranks + 0.4 * zscore(fb.models.warp(Y)[:, 0])))
    design = (features(X) * features.variances.sqrt()).numpy()
    design -= design.mean(0)
    root = fractional_matrix_power(design @ design.T + 0.01 * np.eye(trials), -0.5)
    vector = design.T @ root.real @ (weights - weights.mean())
    expected = torch.tensor(vector / np.linalg.norm(vector))
    assert_close(summary(features, X, Y[:, 0]), expected)
    assert_close(summary(features, X, 1e9 * Y[:, 0] - 7), expected)


@pytest.mark.parametrize("score", [0.0, 0.1, -1e300, math.nan])
def test_trials_that_say_nothing_give_zeros(score):
    features, (X, Y) = Features(SQUARE.domain), sample_data(7)
    assert not summary(features, X, torch.full_like(Y[:, 0], score)).any()
    assert not summary(features, X[:1], Y[:1, 0]).any()
    assert not summary(features, X[:1].expand(7, -1), Y[:, 0]).any()


def test_the_posterior_is_that_of_a_mixture_of_normal_priors():
    """Against the densities of y = θ + noise, for each drawn prior in turn."""
    features = Features(cube(1).domain)
    count, noise = len(features.variances), 0.3
    y = keyed.normal(("released",), count) * 0.6
    _, stds = decoding.HYPERPRIOR.draws(features)
    means = 0.65 * features.humps * stds
    densities = np.array(
        [
            multivariate_normal(mean, (std**2 + noise).diag()).pdf(y)
            for mean, std in zip(means, stds, strict=True)
        ]
    )
    each = means + stds**2 / (stds**2 + noise) * (y - means)
    odds = math.e * densities.mean() / norm(0, noise**0.5).pdf(y).prod()
    power = (stds**2).sum(-1).mean() / noise

    precision = torch.eye(count, dtype=torch.float64) / noise
    found = posterior(features, decoding.HYPERPRIOR, precision, y / noise)
    assert_close(found.coefficients, torch.tensor(densities / densities.sum()) @ each)
    assert_close(found.trust, odds / (1 + odds) * (power / (power + 0.3)).sqrt())


def test_decoding_recovers_the_function_that_the_sites_share():
    def common(X):
        return (4 * X[..., 0]).sin() - 2 * (X[..., 1] - 0.7) ** 2 + X.prod(-1)

    def objective(site, params):
        return -common(SQUARE.encode([params])).item()

    result = run("shared-gp", objective, sites=100, trials=8, schedule=[3, 5])
    found = result.federation.prior(result.broadcasts)(POINTS)
    assert np.corrcoef(found, common(POINTS))[0, 1] > 0.85


@pytest.fixture(scope="module")
def related():
    return run("shared-gp", sites=60, trials=10, privacy=BUDGET)


def test_related_sites_give_a_trusted_prior_that_peaks_at_their_optimum(related):
    prior = related.federation.prior(related.broadcasts)
    values = prior(POINTS)
    assert prior.trust > 0.98
    assert [values.mean(), values.std()] == pytest.approx([0, 1], abs=0.05)
    assert POINTS[values.argmax()].tolist() == pytest.approx([0.3, 0.6], abs=0.1)
    assert related.clipped == [0, 0, 0]


@pytest.mark.parametrize("method", ["shared-gp", "shared-prior"])
def test_private_sharing_beats_tuning_alone_and_noise_alone(method):
    def loss(method, **options):
        result = run(method, sites=60, trials=10, privacy=BUDGET, options=options)
        return result.best_values[:, 5:].mean()

    noise = loss(method, absent={str(site): range(3) for site in range(60)})
    assert loss(method) < min(loss("alone"), noise) / 2


def test_it_finds_an_optimum_at_the_bounds_among_idle_parameters():
    def objective(site, params):
        return params["x0"] + (1 - params["x1"]) + (params["x2"] - 0.6) ** 2

    result = run("shared-gp", objective, cube(8), sites=60, trials=9, privacy=BUDGET)
    [best] = result.federation.recommend(result.broadcasts)
    assert objective("", best) < 0.2
    shifts = result.federation.prior(result.broadcasts).lengthscale_shifts
    assert shifts[:2].max() < min(0, shifts[3:].min())


@pytest.mark.parametrize(
    ("method", "if_unrelated", "if_few"),
    [("shared-gp", 0.3, 0.5), ("shared-prior", 0.25, 0.02)],
)
def test_unrelated_sites_or_too_few_earn_little_trust(method, if_unrelated, if_few):
    def trust(objective, **terms):
        results = [
            run(method, objective, trials=10, seed=s, options={"seed": s}, **terms)
            for s in range(6)
        ]
        return np.mean([r.federation.prior(r.broadcasts).trust for r in results])

    def unrelated(site, params):
        phases = np.random.default_rng(int(site)).uniform(0, 2 * math.pi, 2)
        return np.cos(5 * np.array([params["x"], params["y"]]) + phases).sum()

    assert trust(unrelated, sites=30, privacy=BUDGET) < if_unrelated
    assert trust(bowl, sites=3, privacy=fb.Privacy(epsilon=1, delta=1e-5)) < if_few


def test_the_prior_takes_broadcasts_in_any_order_twice_or_not_at_all(related):
    prior, (a, b, c) = related.federation.prior, related.broadcasts
    assert_close(prior([c, a, b, a])(POINTS), prior([a, b, c])(POINTS))
    assert np.corrcoef(prior([c])(POINTS), prior([a, b, c])(POINTS))[0, 1] > 0.8
    assert not prior([])(POINTS).any()
    assert prior([]).trust == 0


def test_the_prior_is_differentiable_and_follows_its_input(related):
    prior = related.federation.prior(related.broadcasts)
    assert torch.autograd.gradcheck(prior, POINTS[:3].clone().requires_grad_())
    assert_close(prior(POINTS.float()), prior(POINTS).float(), atol=1e-4, rtol=0)
    with pytest.raises(fb.FedBoTorchError, match=r"\.\.\. x 2"):
        prior(POINTS[:, :1])


@pytest.mark.parametrize("size", [1e-300, 1e3, 1e200])
def test_a_broadcast_of_any_size_gives_a_finite_prior(size):
    federation = fb.Federation(MIXED, 30, 10, privacy=BUDGET, method="shared-gp")
    vectors = size * keyed.normal((0,), *federation.round(0).shape)
    prior = federation.prior([fb.Broadcast(round=0, vectors=vectors)])
    assert prior(sample_data(9, dim=MIXED.dim)[0]).abs().max() < 10


def test_a_round_for_every_trial_of_a_long_campaign_decodes():
    federation = fb.Federation(cube(1), 9, 40, privacy=None, schedule=range(1, 41))
    vectors = keyed.normal((0,), *federation.round(0).shape) / 10
    broadcasts = [fb.Broadcast(round=r, vectors=vectors) for r in range(40)]
    assert federation.prior(broadcasts).trust > 0.99


@pytest.mark.parametrize(
    "parameters",
    [
        {"only": fb.Choice(["one"])},
        {"flag": fb.Choice([False, True])},
        {"n": fb.Int(1, 2), "fixed": fb.Choice([0])},
        {f"c{i}": fb.Choice(range(30)) for i in range(5)},
    ],
)
def test_any_kind_of_space_runs(parameters):
    def objective(site, params):
        return len(str(params)) + sum(map(ord, str(params))) % 3

    result = run("shared-gp", objective, fb.SearchSpace(parameters), trials=9)
    assert len(result.broadcasts) == 3
    assert result.federation.recommend(result.broadcasts)[0].keys() == parameters.keys()


@pytest.mark.parametrize("initial", [None, 1, 5])
def test_no_campaign_has_fewer_rounds_than_under_the_earlier_default(initial):
    for trials in range(initial or 1, 14):
        new, old = (
            fb.Federation(SQUARE, 2, trials, privacy=None, initial=initial, method=name)
            for name in ("shared-gp", "shared-prior")
        )
        assert len(old.schedule) <= len(new.schedule) == min(3, trials - new.initial)


def test_among_many_ranges_the_first_trial_lies_near_the_middle():
    result = run("shared-gp", lambda *_: 0.0, cube(5), sites=30, trials=3)
    X = torch.stack(
        [cube(5).encode([t.params for t in each]) for each in result.trials.values()]
    )
    reach = (X - 0.5).abs().amax((0, 2))
    assert reach[0] <= 0.15 < 0.45 < reach[1:].min()


def test_the_model_is_a_gp_with_the_documented_trends():
    (X, Y), points = sample_data(6, dim=3), sample_data(5, dim=3, seed=1)[0]
    graded, logs = X.new_tensor([1, 1, 0]), X.new_tensor([-1, 0, -0.5, 0.3, -4])
    model = GuidedGP(X, Y, lambda X: X[..., 0], graded=graded, hyperparameters=logs)
    both = torch.cat([X, points])
    middle = (1 / 12 - (both[:, :2] - 0.5) ** 2).sum(-1) * 90**0.5
    r = 5**0.5 * torch.cdist(*[both / logs[:3].exp()] * 2)
    K = logs[3].exp() * (1 + r + r**2 / 3) * (-r).exp() + 1
    K += 0.2**2 * middle.outer(middle) + 0.8**2 * both[:, 0].outer(both[:, 0])
    K += 0.4**2 * 6 * (both[:, :2] - 0.5) @ (both[:, :2] - 0.5).T
    mean = 0.7 * model.agreement * both[:, 0]
    inverse = (K[:6, :6] + (logs[4].exp() + 1e-6) * torch.eye(6)).inverse()
    gain, residuals = K[6:, :6] @ inverse, (Y[:, 0] - Y.mean()) / Y.std() - mean[:6]
    expected = mean[6:] + gain @ residuals
    slope = 0.7 * model.agreement + 0.8**2 * X[:, 0] @ inverse @ residuals
    variance = (K[6:, 6:] - gain @ K[:6, 6:]).diag() * Y.var()

    found, std, heights = model.marginals_and_prior()(points)
    assert_close(found, Y.mean() + Y.std() * expected, atol=1e-5, rtol=0)
    assert_close(std.square(), variance, atol=1e-5, rtol=0)
    assert_close(heights, points[:, 0])
    borne_out = ((slope - 0.25) / 0.35).clamp(0, 1)
    assert_close(model.guidance(), model.agreement * borne_out)
    assert_close(model.posterior(points).mean[:, 0], found)


@pytest.mark.parametrize(
    ("trials", "dim", "cost", "far", "proved"),
    [(3, 6, 0.4, 0, 0), (12, 12, 1.2, 0.8, 6)],
)
def test_the_bonus_and_the_corners_cost_are_the_documented_ones(
    trials, dim, cost, far, proved
):
    X, points = (sample_data(n, dim=dim, seed=n)[0] for n in (trials, 400))

    def prior(X):
        return 6 * X[..., 0] - 3.5

    model = GuidedGP(X, X[:, :1], prior, graded=X.new_ones(dim))
    plain = improvement.expected_improvement(model)(points)
    found = improvement.guided_improvement(model, cube(dim).domain)(points)
    floor = min(prior(X).max().item(), 0.5)
    heights, below = prior(points).clamp(floor, 1.5), (floor - prior(points)).relu()
    reach = (2 * points - 1).square().sum(-1)
    loss = cost * (reach - 2).relu() + far * (reach - dim / 2).relu()
    assert model.guidance() > 0.5
    gain = 7.5 / trials * model.guidance() * heights - proved * below
    assert_close(found - plain, gain - loss)
    bonus = improvement.guided(lambda X: 0.0, model)(points)
    assert_close(bonus, found - plain + loss)


def test_a_prior_that_the_sites_trials_do_not_bear_out_stops_guiding():
    X = sample_data(12)[0]
    Y = torch.stack([X[:, :1], X[:, 1:] - 0.1 * X[:, :1], -X[:, :1]])
    model = GuidedGP(X, Y, lambda X: 3 * X[..., 0], graded=X.new_zeros(2))
    assert model.guidance()[:, 0].tolist() == pytest.approx([1, 0, 0], abs=0.01)


@pytest.mark.parametrize("method", ["shared-gp", "shared-prior"])
@pytest.mark.parametrize("space", [SQUARE, MIXED, LISTED])
def test_the_recommendations_are_good_different_and_in_order(method, space):
    result = run(method, space=space, sites=60, trials=10)
    federation, broadcasts = result.federation, result.broadcasts
    settings = federation.recommend(broadcasts, count=3)
    X, prior = space.encode(settings), federation.prior(broadcasts)
    others = space.candidates or space.decode(keyed.uniform((0,), 500, space.dim))
    assert prior(X).diff().max() <= 0
    assert prior(X)[0] >= prior(space.encode(others)).max()
    assert torch.pdist(X).min() > (0 if space.candidates else 0.09)
    assert bowl("0", settings[0]) < np.quantile([bowl("0", p) for p in others], 0.05)
    assert federation.recommend(broadcasts) == settings[:1]


def test_a_small_space_is_recommended_whole_and_in_the_federations_direction():
    space = fb.SearchSpace({"n": fb.Int(1, 4)})
    result = run("shared-gp", lambda _, p: p["n"], space, 30, 4, direction="maximize")
    settings = result.federation.recommend(result.broadcasts, count=9)
    assert [each["n"] for each in settings] == [4, 3, 2, 1]


def test_what_cannot_be_recommended_is_refused(related):
    other = run("fts", trials=6)
    for federation, broadcasts, count, message in [
        (related.federation, [], 1, "number of broadcasts"),
        (related.federation, related.broadcasts, 0, "count"),
        (related.federation, other.broadcasts, 1, "another federation"),
        (other.federation, other.broadcasts, 1, "'shared-gp'"),
    ]:
        with pytest.raises(fb.FedBoTorchError, match=message):
            federation.recommend(broadcasts, count)
