import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedbotorch as fb
from tests.helpers import MIXED

units = st.floats(0, 1)


@st.composite
def numeric_parameters(draw):
    log = draw(st.booleans())
    if draw(st.booleans()):
        low = draw(st.integers(1 if log else -1000, 1000))
        span = draw(st.integers(1, 10**6))
        return fb.Int(low, low + span, log=log, step=draw(st.integers(1, min(span, 7))))
    low = draw(st.floats(1e-8 if log else -1e4, 1e4))
    span = draw(st.floats(1e-3, 1e6))
    step = draw(st.sampled_from([None, span / 3, span / 17.5]))
    return fb.Float(low, low + span, log=log, step=step)


@given(numeric_parameters(), st.lists(units, min_size=1, max_size=5))
def test_decoded_values_are_plain_in_bounds_and_survive_a_round_trip(parameter, points):
    space = fb.SearchSpace({"p": parameter})
    X = torch.tensor([0.0, 1.0, 1e-17, 1 - 1e-16, *points], dtype=torch.float64)
    for params in space.decode(X[:, None]):
        assert type(params["p"]) is type(parameter.low)
        assert parameter.low <= params["p"] <= parameter.high
        again = space.decode(space.encode(params))["p"]
        assert again == pytest.approx(params["p"], rel=1e-12, abs=1e-9)


@given(st.lists(units, min_size=MIXED.dim, max_size=MIXED.dim))
def test_snapping_agrees_with_decoding(point):
    X = torch.tensor(point, dtype=torch.float64)
    snapped = MIXED.domain.snap(X)
    assert torch.allclose(snapped, MIXED.encode(MIXED.decode(X)), atol=1e-6)
    assert torch.equal(MIXED.domain.snap(snapped), snapped)


def test_a_log_scale_is_geometric_and_reaches_its_bounds_exactly():
    space = fb.SearchSpace({"lr": fb.Float(1e-3, 0.1, log=True)})
    low, middle, high = space.decode(torch.tensor([[0.0], [0.5], [1.0]]))
    assert (low["lr"], middle["lr"], high["lr"]) == (1e-3, pytest.approx(0.01), 0.1)


def test_steps_are_clean_decimals_with_equal_shares():
    space = fb.SearchSpace({"p": fb.Float(0, 0.35, step=0.1)})
    values = [p["p"] for p in space.decode((torch.arange(40)[:, None] + 0.5) / 40)]
    assert values == [0.0] * 10 + [0.1] * 10 + [0.2] * 10 + [0.3] * 10


def test_a_choice_tells_bools_from_numbers_and_has_no_order():
    options = [None, True, 1, False, 0, "1", 2.5]
    space = fb.SearchSpace({"c": fb.Choice(options)})
    X = space.encode([{"c": option} for option in options])
    assert torch.equal(X, torch.eye(7, dtype=torch.float64))
    assert [repr(p["c"]) for p in space.decode(X)] == list(map(repr, options))
    assert space.bounds.tolist() == [[0.0] * 7, [1.0] * 7]


def test_numpy_arguments_become_plain_values():
    space = fb.SearchSpace(
        {"n": fb.Int(np.int64(1), np.int64(4)), "c": fb.Choice(np.array(["a", "b"]))},
        candidates=[{"n": np.int32(2), "c": np.str_("b")}],
    )
    assert repr(space.decode([0.0, 0.0, 0.0])) == "{'n': 2, 'c': 'b'}"


def test_a_candidate_list_decodes_to_copies_of_its_nearest_entries():
    entries = [{"x": 0.1 + 0.2}, {"x": 0.9}, {"x": 0.9}]
    space = fb.SearchSpace({"x": fb.Float(0, 1)}, candidates=entries)
    space.decode([0.5])["x"] = 7
    assert space.decode([[0.5], [0.7]]) == space.candidates == entries[:2]


def test_a_space_pickles():
    X = torch.full((MIXED.dim,), 0.4)
    assert pickle.loads(pickle.dumps(MIXED)).decode(X) == MIXED.decode(X)


X_ONLY = {"x": fb.Float(0, 1)}
VALID = {"x": 0.5, "y": 0.5, "width": 8, "kind": None}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.Float(1, 1), "low must be below high"),
        (lambda: fb.Int(3, 2), "low must be below high"),
        (lambda: fb.Float(0, 1, log=True), "low must be above 0 when log"),
        (lambda: fb.Float(1e10, 1e10 + 2e-6, log=True), "further below"),
        (lambda: fb.Float(0, math.inf), "high must be a finite"),
        (lambda: fb.Float(math.nan, 1), "low must be a finite"),
        (lambda: fb.Float(-1e308, 1e308), "high - low"),
        (lambda: fb.Float("0", 1), "low"),
        (lambda: fb.Float(0, 1, log="yes"), "log"),
        (lambda: fb.Float(0, 1, step=2), "step must be at most"),
        (lambda: fb.Float(0, 1, step=1e-20), "step must be at least"),
        (lambda: fb.Int(0, 1.5), "high must be an integer"),
        (lambda: fb.Int(0, 5, step=0), "step"),
        (lambda: fb.Choice([]), "options"),
        (lambda: fb.Choice("ab"), "options must be a list"),
        (lambda: fb.Choice({"a", "b"}), "options must be a list"),
        (lambda: fb.Choice(["a", "a"]), "'a' twice"),
        (lambda: fb.Choice([(1, 2)]), "options"),
        (lambda: fb.Choice([math.nan]), "options"),
        (lambda: fb.SearchSpace({}), "number of parameters"),
        (lambda: fb.SearchSpace([1]), "parameters must be a dict"),
        (lambda: fb.SearchSpace({"x": (0, 1)}), r"parameters\['x'\]"),
        (lambda: fb.SearchSpace({1: fb.Int(0, 1)}), "name in parameters"),
        (
            lambda: fb.SearchSpace({f"x{i}": fb.Int(0, 1) for i in range(101)}),
            "parameters must be at most 100",
        ),
        (lambda: fb.SearchSpace({"c": fb.Choice(range(1001))}), "at most 1,000"),
        (lambda: fb.SearchSpace(X_ONLY, candidates=[]), "candidates"),
        (
            lambda: fb.SearchSpace(X_ONLY, candidates=[{"x": 0}] * 100_001),
            "candidates must be at most 100,000",
        ),
        (
            lambda: fb.SearchSpace(X_ONLY, candidates=[{"x": 0}, {"x": 2}]),
            r"candidates\[1\]\['x'\]",
        ),
        (lambda: MIXED.encode({**VALID, "widht": 3}), "did you mean 'width'"),
        (lambda: MIXED.encode({"x": 0.5}), "lacks .*'kind'"),
        (lambda: MIXED.encode({**VALID, "width": 8.5}), "'width'"),
        (lambda: MIXED.encode({**VALID, "y": 0.52}), "steps of 0.05"),
        (lambda: MIXED.encode({**VALID, "kind": ["a"]}), "'kind'"),
        (lambda: MIXED.decode(torch.zeros(3)), "X's shape"),
        (lambda: MIXED.decode(torch.full((6,), math.nan)), "X must be finite"),
        (lambda: MIXED.decode("x"), "X must be a tensor"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(fb.FedBoTorchError, match=message) as caught:
        call()
    assert isinstance(caught.value, ValueError)
