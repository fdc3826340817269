"""A huge bad score is a failure to the optimizers, and an honest one is not."""

import math

import pytest
import torch

import fedbotorch as fb
from fedbotorch.optimizers.divergence import diverged
from fedbotorch.site import SiteEngine
from fedbotorch.trials import History, Measurement
from tests.helpers import SQUARE, bowl, run, sample_data, tried

NAN = math.nan


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([0.9, 1e30, 1.2, NAN, 0.7], [1]),
        ([0.9, 1e6, 1.2, 3e17, 0.7, 2e9], [1, 3, 5]),
        ([-0.9, 0.0, 1e10, 0.4], [2]),
        ([1e30] * 7 + [0.5], list(range(7))),
        ([0.3, 0.1, 0.5, 0.2, 0.4, 1e-12, 1e6], [6]),
        # Convergence, luck, a perfect score, a steep loss and a glitch that leads.
        ([0.3, 0.1, 0.5, 0.2, 0.4, 1e-7, 2e-7, 1e-9], []),
        ([0.3, 1e-6, 0.5, 2e-6, 0.4], []),
        ([0.0, 0.0, 0.0, 0.25], []),
        ([1.0, 1e2, 1e4, 1e8, 1e11], []),
        ([0.9, -1e30, 1.2, 0.7], []),
        ([NAN, NAN], []),
        ([1e30], []),
    ],
)
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_which_losses_diverged(losses, expected, scale):
    scores = -scale * torch.tensor(losses, dtype=torch.float64)
    assert diverged(scores).nonzero()[:, 0].tolist() == expected


def diverging(score):
    return lambda site, p: score if p["x"] > 0.7 else 1 + bowl(site, p)


@pytest.mark.parametrize("huge", [1e6, 1e30])
@pytest.mark.parametrize("method", ["alone", "alone-ts"])
@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_a_huge_score_leads_to_the_same_trials_as_nan(method, direction, sign, huge):
    def trials(score):
        objective = diverging(score)
        return tried(run(method, lambda *j: sign * objective(*j), direction=direction))

    assert trials(huge) == trials(NAN)


def suggestion(federation, rows, optimizer=None, history=None):
    objectives = len(rows[0]) - (margins := len(federation.limits or ()))
    history = History("0", objectives, margins) if history is None else history
    for number, x in enumerate(sample_data(len(rows))[0].tolist()):
        final = None if math.isnan(rows[number][0]) else rows[number]
        history.finish(number, x, Measurement(final))
    return SiteEngine(federation, optimizer=optimizer).suggest([history], {})[0].x


@pytest.mark.parametrize("optimizer", [None, fb.BoTorchOptimizer()])
@pytest.mark.parametrize(
    ("terms", "wild"),
    [
        ({}, (-1e30,)),
        ({"direction": {"a": "minimize", "b": "minimize"}}, (0.5, -1e10)),
        ({"limits": {"b": (None, 1.0)}}, (-1e30, 0.5)),
        ({"limits": {"b": (None, 1.0)}}, (0.5, -1e30)),
    ],
)
def test_any_output_may_diverge_under_any_optimizer(optimizer, terms, wild):
    federation = fb.Federation(SQUARE, 1, 20, privacy=None, **terms)
    X, Y = sample_data(8)
    rows = list(map(tuple, torch.cat([Y, X], -1)[:, : len(wild)].tolist()))
    huge, failed = (
        suggestion(federation, [*rows, last], optimizer) for last in (wild, (NAN,))
    )
    assert huge == failed


def test_a_cached_fit_is_dropped_when_an_earlier_trial_turns_out_not_to_have_diverged():
    federation = fb.Federation(SQUARE, 1, 30, privacy=None, method="alone")
    rows = [(y,) for y in sample_data(21)[1][:, 0].tolist()]
    rows[3], rows[20] = (-1e5,), (-300.0,)
    history = History("0", 1, 0)
    suggestion(federation, rows[:20], history=history)
    assert suggestion(federation, rows, history=history) == suggestion(federation, rows)
