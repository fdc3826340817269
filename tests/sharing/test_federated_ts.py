import pytest
import torch

import fedbotorch as fb
from fedbotorch.acquisition import FederatedThompsonSampling
from fedbotorch.models import RandomFeatures
from tests.helpers import LISTED, MIXED, PRIVACY, SQUARE, bowl, run, tried


def followed(result):
    sources = [[t.metadata["source"] for t in ts] for ts in result.trials.values()]
    return torch.tensor([[source == "federated" for source in row] for row in sources])


@pytest.mark.parametrize("space", [SQUARE, LISTED], ids=["square", "list"])
def test_site_n_starts_in_box_n_mod_p(space):
    for site, settings in tried(run("fts-de", space=space, sites=11, trials=5)).items():
        boxes = {(p["x"] >= 0.5) + 2 * (p["y"] >= 0.5) for p in settings}
        assert boxes == {int(site) % 4}


@pytest.mark.parametrize("regions", [1, 3, 7, 12])
@pytest.mark.parametrize(
    "space",
    [
        MIXED,
        fb.SearchSpace({"x": fb.Float(0, 1)}),
        fb.SearchSpace({"x": fb.Choice(range(9))}),
        fb.SearchSpace(
            {"x": fb.Float(0, 1)}, candidates=[{"x": i / 99} for i in range(9)]
        ),
    ],
    ids=["mixed", "line", "choice", "empty-boxes"],
)
def test_any_number_of_boxes_works_in_any_space(regions, space):
    method = fb.FederatedTS(regions=regions, features=11)
    result = run(method, lambda _, p: p["x"], space, 5, 8, privacy=PRIVACY)
    assert result.broadcasts[-1].vectors.shape == (regions, 11)
    assert all(
        len(set(map(repr, settings))) == 8 for settings in tried(result).values()
    )


@pytest.mark.parametrize(
    ("decay", "chances"),
    [
        ("linear", [1 / 2, 1 / 3, 1 / 4]),
        ("quadratic", [1, 1 / 4, 1 / 9]),
        ("sqrt", [1, 2**-0.5, 3**-0.5]),
    ],
)
def test_sites_follow_the_broadcast_with_the_stated_chance(decay, chances):
    result = run(
        fb.FederatedTS(decay=decay, features=8), sites=800, trials=5, initial=2
    )
    shares = followed(result).double().mean(0)
    assert shares.tolist() == pytest.approx([0, 0, *chances], abs=0.05)


def test_a_federated_trial_maximises_the_latest_broadcast():
    result = run("fts-de", space=LISTED, sites=6, seed=3)
    features, points = RandomFeatures(2, seed=3), LISTED.candidates
    pairs = followed(result).nonzero().tolist()
    assert len(pairs) > 5
    for site, number in pairs:
        settings = tried(result)[str(site)]
        untried = [point for point in points if point not in settings[:number]]
        vectors = result.broadcasts[number - 5].vectors
        values = FederatedThompsonSampling(features, vectors)(
            LISTED.encode(untried)[:, None]
        )
        assert settings[number] == untried[values.argmax()]


def test_a_private_broadcast_of_many_sites_points_to_their_optimum():
    method = fb.FederatedTS(regions=1, decay="quadratic", sample_rate=1)
    result = run(method, sites=300, trials=11, initial=10, privacy=PRIVACY)
    assert result.values[:, -1].mean() < result.values[:, :-1].mean() / 8


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_default_clip_norm_clips_few_at_any_scale(scale):
    def clipped(method):
        result = run(method, lambda *job: scale * bowl(*job), sites=20, privacy=PRIVACY)
        return sum(result.clipped) / len(result.clipped)

    assert 0 < clipped(fb.FederatedTS()) < 0.25
    assert clipped(fb.FederatedTS(clip_norm=11)) == 1


def test_sites_search_alone_until_the_first_broadcast():
    result = run(fb.FederatedTS(decay="sqrt"), sites=10, schedule=[8])
    assert not followed(result)[:, :8].any()
    assert followed(result)[:, 8:].any()
