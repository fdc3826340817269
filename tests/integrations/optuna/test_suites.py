"""Optuna's own tests of a sampler, each with a federation over that test's parameters.

In any other federation they would only test the fallback.
"""

import optuna
import pytest
from optuna.distributions import CategoricalDistribution as Categorical
from optuna.distributions import FloatDistribution as Float
from optuna.distributions import IntDistribution as Int

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from fedbotorch.site import SiteEngine

suites = pytest.importorskip("optuna.testing.pytest_samplers")

# What the tests ask for in their bodies. The rest comes from their arguments.
ASKED = {
    "test_conditional_sample_independent": {
        "category": Categorical(["x", "y"]),
        "x": Categorical(["a", "b"]),
        "y": Categorical(["a", "b"]),
    },
    "test_nan_objective_value": {"x": Float(0.1, 0.2)},
    "test_partial_fixed_sampling": {
        "x": Float(-1, 1),
        "y": Int(-1, 1),
        "z": Float(-1, 1),
    },
    "test_sample_single_distribution": {"b": Int(1, 2)},
    "test_conditional_parameter_objective": {
        "x": Categorical([True, False]),
        "y": Float(0, 1),
        "z": Float(0, 1),
    },
    "test_dynamic_range_objective": {"x": Float(0, 10), "y": Int(0, 10)},
    "test_sample_relative_categorical": {
        "x": Categorical([1, 10, 100]),
        "y": Categorical([-1, -10, -100]),
    },
    "test_sample_relative_mixed": {"y": Categorical([-1, -10, -100])},
    "test_trial_relative_params": {"x": Float(-10, 10), "y": Float(-10, 10)},
}
# These never sample, and these finish no trial that a model could use.
NO_SAMPLING = ("test_sample_single_distribution",)
NO_MODEL = (
    "test_float",
    "test_int",
    "test_categorical",
    "test_multi_objective_sample_independent",
)


def space_of(test):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    trial = study.ask(ASKED.get(test.originalname))
    for name, value in (
        test.callspec.params if hasattr(test, "callspec") else {}
    ).items():
        if name.startswith("suggest_method"):
            value(trial)
        elif name.endswith("distribution"):
            trial._suggest("y" if name == "y_distribution" else "x", value)
        elif name == "choices":
            trial.suggest_categorical("x", value)
    study.tell(trial, 0.0)
    return fb.SearchSpace.from_optuna(study)


class Fallback(optuna.samplers.RandomSampler):
    was_used = False

    def sample_independent(self, *args):
        self.was_used = True
        return super().sample_independent(*args)


class TestFederatedSampler(
    suites.BasicSamplerTestCase,
    suites.RelativeSamplerTestCase,
    suites.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self, request, monkeypatch):
        test, sources, next_points = request.node, set(), SiteEngine._next_points

        def watched(*args):
            X, chosen_by = next_points(*args)
            sources.update(chosen_by)
            return X, chosen_by

        monkeypatch.setattr(SiteEngine, "_next_points", watched)
        federation = fb.Federation(space_of(test), 2, 30, privacy=None, initial=1)
        fallback = Fallback(0)
        yield lambda: FederatedSampler(federation, "0", independent_sampler=fallback)

        assert bool(sources) == (test.originalname not in NO_SAMPLING)
        assert ("local" in sources) == (test.originalname not in NO_SAMPLING + NO_MODEL)
        if test.originalname != "test_dynamic_range_objective":
            assert not fallback.was_used
