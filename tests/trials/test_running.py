import math

import pytest
import torch
from botorch.utils.multi_objective.pareto import is_non_dominated
from hypothesis import given
from hypothesis import strategies as st

from fedbotorch.trials import ObjectiveSpec, TrialRecord
from fedbotorch.trials.objective import pareto_front
from fedbotorch.trials.running import run_trial

OBJECTIVE = ObjectiveSpec("minimize", {"size": (None, 2.0)}, steps=3)


def ran(values, should_stop=lambda trial: False):
    trial = TrialRecord(OBJECTIVE, 0, [], {}, {})
    return run_trial(trial, lambda params, trial: iter(values), should_stop)


@given(st.lists(st.tuples(*[st.integers(0, 4).map(float)] * 3), min_size=1))
def test_the_front_is_botorchs(scores):
    table = torch.tensor(scores)
    expected = {tuple(row) for row in table[is_non_dominated(table)].tolist()}
    assert set(pareto_front(scores)) == expected


def scored(*values):
    return [{"value": value, "size": 1.0} for value in values]


@pytest.mark.parametrize(
    ("given", "reason", "kept", "paid"),
    [
        ([], "returned None", 0, 3),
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
    trial = ran(given)
    assert trial.state == "failed"
    assert reason in trial.reason
    assert (trial.step, trial.cost) == (kept, paid)


def test_a_metric_may_come_at_any_one_step():
    given = [{"value": 3, "size": 1.5}, 2, 1]
    trial = ran(given).to_trial()
    assert (trial.metrics, trial.curve) == ({"value": 1, "size": 1.5}, [3, 2, 1])
    assert OBJECTIVE.is_feasible(trial)


def test_an_error_while_a_stopped_generator_closes_fails_the_trial():
    def values():
        try:
            yield from scored(3, 2, 1)
        finally:
            raise OSError("cannot save")

    trial = ran(values(), lambda trial: True)
    assert (trial.state, trial.reason) == ("failed", "OSError: cannot save")
