import math

import pytest
import torch
from botorch.utils.multi_objective.pareto import is_non_dominated
from hypothesis import given
from hypothesis import strategies as st

from fedbotorch.trial import Course, Goal
from fedbotorch.trial.goal import unbeaten

GOAL = Goal({"value": -1.0}, {"size": (None, 2.0)}, steps=3)


@given(st.lists(st.tuples(*[st.integers(0, 4).map(float)] * 3), min_size=1))
def test_the_front_is_botorchs(scores):
    table = torch.tensor(scores)
    expected = {tuple(row) for row in table[is_non_dominated(table)].tolist()}
    assert set(unbeaten(scores)) == expected


@pytest.mark.parametrize(
    ("steps", "rungs"), [(None, []), (1, []), (2, [1]), (10, [2, 4]), (27, [3, 9])]
)
def test_the_rungs_lie_at_a_ninth_and_a_third(steps, rungs):
    assert Goal({"value": 1.0}, steps=steps).rungs == rungs


def scored(*values):
    return [{"value": value, "size": 1.0} for value in values]


@pytest.mark.parametrize(
    ("given", "reason", "kept", "paid"),
    [
        (scored(3, 2), "ended after 2 of its 3 steps", 2, 3),
        (scored(3, 2, 1, 0), "yielded more than steps=3 times", 3, 3),
        (scored(3, math.nan, 1), "nan for 'value' at step 2", 1, 2),
        ([3, None, 1], "returned None at step 2", 1, 2),
        ([3, "low", 1], "one number, not 'low'", 1, 2),
        ([{"valeu": 3}], "no metric 'value', only ['valeu']", 0, 1),
        ([3, 2, 1], "no metric 'size'", 3, 3),
    ],
)
def test_a_faulty_generator_fails_its_trial_by_name_and_keeps_its_steps(
    given, reason, kept, paid
):
    *_, outcome = Course(GOAL).follow(lambda: iter(given))
    assert outcome.state == "failed"
    assert reason in outcome.reason
    assert (len(outcome.curve), GOAL.cost(outcome.paid)) == (kept, paid)


def test_a_metric_may_come_at_any_one_step():
    given = [{"value": 3, "size": 1.5}, 2, 1]
    *_, outcome = Course(GOAL).follow(lambda: iter(given))
    trial = GOAL.trial(0, {}, outcome, {})
    assert (trial.metrics, trial.curve) == ({"value": 1, "size": 1.5}, [3, 2, 1])
    assert GOAL.accepts(trial)
