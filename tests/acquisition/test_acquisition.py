from functools import partial

import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_cyclic, optimize_acqf_discrete
from hypothesis import given
from hypothesis import strategies as st

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.acquisition import FederatedThompsonSampling, ThompsonSampling
from fedbotorch.acquisition.regions import Regions
from fedbotorch.acquisition.search import maximize
from fedbotorch.models import BayesianLinearModel, RandomFeatures, SharedPriorGP
from tests.helpers import MIXED, SQUARE, sample_data

FEATURES = RandomFeatures(2, count=40, lengthscale=0.3)
GRID = torch.cartesian_prod(*[torch.linspace(0, 1, 101, dtype=torch.float64)] * 2)
SEARCH = {"bounds": SQUARE.bounds, "num_restarts": 4, "raw_samples": 128}
MODELS = [
    lambda X, Y: BayesianLinearModel(X, Y, FEATURES),
    lambda X, Y: SharedPriorGP(X, Y, lambda X: X[..., 0]),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("make", MODELS)
def test_optimize_acqf_finds_the_top_of_one_fixed_draw(make, dtype):
    torch.manual_seed(0)
    acquisition = ThompsonSampling(make(*sample_data(10, dtype=dtype)))
    _, value = optimize_acqf(
        acquisition, SQUARE.bounds.to(dtype), q=1, num_restarts=4, raw_samples=128
    )
    assert abs(value - acquisition(GRID[:, None].to(dtype)).max()) < 0.01


@pytest.mark.parametrize("make", MODELS)
def test_each_seed_point_and_batch_member_has_its_own_draw(make):
    X, Y = sample_data(4)
    model = make(X.expand(3, 4, 2), Y.expand(3, 4, 1))
    points = GRID[::2000, None, None]
    single = ThompsonSampling(model, seed=1)(points)
    pair = ThompsonSampling(model, seed=1)(points.expand(-1, 1, 2, 2))
    assert single.shape == pair.shape == (6, 3)
    assert torch.equal(single, ThompsonSampling(model, seed=1)(points))
    for other in (
        ThompsonSampling(model, seed=2)(points),
        pair - single,
        single.roll(1, 1),
    ):
        assert (other - single).abs().mean() > 0.05


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_federated_draw_uses_the_vector_of_each_points_box(dtype):
    torch.manual_seed(0)
    vectors = keyed.normal((0,), 4, 40)
    acquisition = FederatedThompsonSampling(FEATURES, vectors)
    box = (GRID[:, 0] >= 0.5) + 2 * (GRID[:, 1] >= 0.5)
    expected = (FEATURES(GRID) * vectors[box]).sum(-1).to(dtype)
    torch.testing.assert_close(acquisition(GRID[:, None].to(dtype)), expected)
    _, value = optimize_acqf(
        acquisition, SQUARE.bounds.to(dtype), q=1, num_restarts=8, raw_samples=256
    )
    assert abs(value - expected.max()) < 0.05


def own_draws(**options):
    X, Y = sample_data(4)
    return ThompsonSampling(BayesianLinearModel(X, 0 * Y, FEATURES), seed=0, **options)


def broadcast_draw(**options):
    return FederatedThompsonSampling(FEATURES, keyed.normal((0,), 1, 40), **options)


@pytest.mark.filterwarnings("ignore:If using a 2-dim")
@pytest.mark.parametrize("make", [own_draws, broadcast_draw])
@pytest.mark.parametrize(
    "optimize",
    [
        partial(optimize_acqf, sequential=True, **SEARCH),
        partial(optimize_acqf_cyclic, cyclic_options={"maxiter": 2}, **SEARCH),
        partial(optimize_acqf_discrete, choices=GRID[::7], unique=False),
    ],
)
def test_a_batch_chosen_point_by_point_holds_different_points(make, optimize):
    torch.manual_seed(0)
    acquisition = make()
    X, _ = optimize(acquisition, q=3)
    assert X.shape == (3, 2)
    assert torch.pdist(X).min() > 0.02
    assert acquisition.X_pending is None


@pytest.mark.parametrize("make", [own_draws, broadcast_draw])
def test_a_pending_point_moves_the_maximum_until_it_is_cleared(make):
    values = make()(GRID[:, None])
    top = GRID[values.argmax(), None]
    acquisition = make(X_pending=top)
    assert (GRID[acquisition(GRID[:, None]).argmax()] - top).norm() > 0.02
    acquisition.set_X_pending(None)
    assert torch.equal(acquisition(GRID[:, None]), values)


@given(st.integers(1, 60), st.lists(st.booleans(), min_size=1, max_size=5))
def test_any_number_of_equal_boxes_tiles_any_cube(count, ordered):
    regions = Regions(count, torch.tensor(ordered))
    lower, upper = regions.bounds(torch.arange(count))
    assert (upper - lower).prod(-1).tolist() == pytest.approx([1 / count] * count)
    assert torch.equal(regions.index((lower + upper) / 2), torch.arange(count))
    X = (1.2 * keyed.uniform((count,), 50, len(ordered)) - 0.1).clamp(0, 1)
    assert ((lower[regions.index(X)] <= X) & (upper[regions.index(X)] >= X)).all()
    if any(ordered):
        assert ((upper - lower)[:, ~torch.tensor(ordered)] == 1).all()


def search(surface, space, sites):
    tried = space.domain.snap(keyed.uniform(("tried",), sites, 3, space.dim))
    return maximize(surface, space.domain, tried, surface(tried), ("key",))


def test_the_search_matches_a_fine_grid_on_rugged_draws():
    weights = keyed.normal((1,), 60, 40, 1)

    def surface(X):
        return (FEATURES(X) @ weights)[..., 0]

    found = surface(search(surface, SQUARE, 60)[:, None])[:, 0]
    shortfall = surface(GRID).amax(-1) - found
    assert shortfall.median() < 1e-3
    assert shortfall.mean() < 0.01


def test_the_search_climbs_far_beyond_its_candidates_in_ten_dimensions():
    space = fb.SearchSpace({f"x{i}": fb.Float(0, 1) for i in range(10)})
    peaks = keyed.uniform((2,), 20, 1, 10)
    found = search(lambda X: -(X - peaks).square().sum(-1), space, 20)
    assert (found - peaks[:, 0]).abs().mean() < 0.02


def test_the_search_returns_valid_points_of_a_mixed_space():
    target = {"x": 0.37, "y": 0.85, "width": 5, "kind": 3}
    peak = MIXED.encode(target)
    found = search(lambda X: -(X - peak).square().sum(-1), MIXED, 2)
    assert torch.equal(found, MIXED.domain.snap(found))
    assert MIXED.decode(found[0]) == {**target, "x": pytest.approx(0.37, abs=0.01)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ThompsonSampling(SingleTaskGP(*sample_data(5))), "Pathwise"),
        (lambda: FederatedThompsonSampling(FEATURES, torch.zeros(40)), "P x 40"),
        (lambda: FederatedThompsonSampling(FEATURES, torch.ones(1, 40) / 0), "finite"),
        (
            lambda: FederatedThompsonSampling(FEATURES, torch.ones(1, 40), columns=[2]),
            "columns",
        ),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        call()
