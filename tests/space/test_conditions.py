"""Conditions on a number. Those on a choice are tested in `tests/site/test_aims.py`."""

import numpy as np
import pytest
import torch

import fedbotorch as fb
from fedbotorch.sharing.features import Features
from fedbotorch.space.subspace import Subspace
from tests.helpers import METHODS, run

NETWORK = fb.SearchSpace(
    {
        "layers": fb.Int(1, 5, log=True),
        "w3": fb.Int(8, 64, when={"layers": range(3, 6)}),
        "odd": fb.Float(0, 1, step=0.1, when={"layers": [5, 1]}),
        "x": fb.Float(0, 1, when={"odd": [0.3, 0.5]}),
    }
)
TOML = """
version = 3
sites = 2
trials = 9
privacy = "none"
parameters = [
    { name = "layers", type = "int", low = 1, high = 4 },
    { name = "w3", type = "int", low = 8, high = 64, when = { layers = [4, 3] } },
]
"""


def names_due(params):
    due = {
        "layers": True,
        "w3": params["layers"] >= 3,
        "odd": params["layers"] in (1, 5),
        "x": params["layers"] in (1, 5) and params.get("odd") in (0.3, 0.5),
    }
    return [name for name in due if due[name]]


def layered(values, **options):
    width = fb.Int(8, 64, when={"layers": values})
    return fb.SearchSpace({"layers": fb.Int(1, 4), "w3": width}, **options)


def draws():
    generator = torch.Generator().manual_seed(0)
    return torch.rand(500, NETWORK.dim, dtype=torch.float64, generator=generator)


def test_settings_and_their_points_agree_on_what_exists():
    settings = NETWORK.decode(X := draws())
    assert [list(params) for params in settings] == list(map(names_due, settings))
    assert {len(params) for params in settings} == {1, 2, 3, 4}
    exist = [[name in params for name in NETWORK.parameters] for params in settings]
    assert NETWORK.domain.active(X).bool().tolist() == exist
    assert NETWORK.domain.active(X.float()).bool().tolist() == exist
    assert NETWORK.domain.snap(X).allclose(NETWORK.encode(settings), atol=1e-6)


def test_an_inactive_value_is_ignored_and_an_active_one_is_required():
    assert len(layered([3, 4]).domain.points) == 2 + 2 * 57
    listed = [{"layers": 2, "w3": 9}, {"layers": 2}, {"layers": 3, "w3": 9}]
    assert layered([3, 4], candidates=listed).candidates == listed[1:]
    with pytest.raises(fb.FedBoTorchError, match=r"lacks the parameters \['w3'\]"):
        layered([3, 4]).encode({"layers": 4})


def test_a_parameter_has_no_effect_on_the_features_where_it_does_not_exist():
    space = layered([3, 4])
    features = Features(space.domain)
    for layers, has_effect in [(2, False), (3, True)]:
        X = space.encode([{"layers": layers, "w3": 8}] * 2)
        X[:, 1] = torch.tensor([0.1, 0.9])
        assert features(X[0]).equal(features(X[1])) != has_effect


def test_every_spelling_of_a_condition_is_one_federation(tmp_path):
    def agreed(values):
        return fb.Federation(layered(values), 2, 9, privacy=None)

    (path := tmp_path / "federation.toml").write_text(TOML)
    loaded = fb.Federation.load(path)
    same = [agreed(each) for each in (range(3, 5), [4.0, 3, 3], np.array([3, 4]))]
    same.append(fb.Federation.from_json(loaded.to_json()))
    assert {each.fingerprint for each in same} == {loaded.fingerprint}
    assert agreed(np.int64(4)).fingerprint == agreed([4]).fingerprint
    assert agreed([4]).fingerprint != loaded.fingerprint


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([5], r"each value of 'layers' .* in \[1, 4\]"),
        ([2.5], "in steps of 1"),
        (["3"], "each value of 'layers'"),
        ([True], "each value of 'layers'"),
        ([], "can never hold"),
        (range(3, 10**12), r"the length of when\['layers'\]"),
    ],
)
def test_a_value_that_the_number_cannot_take_is_refused(values, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        layered(values)


def test_a_partial_setting_keeps_to_the_values_under_which_it_exists():
    part = Subspace.from_params(NETWORK, "start", {"x": 0.25})
    settings = part.decode(part.domain.spread(draws()))
    found = {(params["layers"], params["odd"], params["x"]) for params in settings}
    assert found == {(layers, odd, 0.25) for layers in (1, 5) for odd in (0.3, 0.5)}
    assert not part.domain.holds(NETWORK.encode({"layers": 2}))
    listed = Subspace.from_params(layered([1, 4]), "start", {"w3": 9})
    assert listed.decode(listed.domain.points) == [
        {"layers": layers, "w3": 9} for layers in (1, 4)
    ]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_a_parameter_exactly_where_it_exists(method):
    def loss(site, params):
        return abs(params.get("w3", 0) - 40) + params.get("x", 1)

    result = run(method, loss, NETWORK, sites=2, trials=7, start=[{"x": 0.25}])
    for trials in result.trials.values():
        assert trials[0].params["x"] == 0.25
        assert all(list(trial.params) == names_due(trial.params) for trial in trials)
