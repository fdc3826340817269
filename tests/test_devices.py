"""`device=` moves the optimizer, and nothing else."""

import math
import pickle
from functools import partial

import pytest
import torch
from botorch.acquisition import UpperConfidenceBound, qKnowledgeGradient

import fedbotorch as fb
from tests.helpers import LISTED, METHODS, MIXED, SQUARE, bowl, private, run, tried
from tests.second_device import second_device
from tests.training import epochs

NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CONDITIONAL = fb.SearchSpace(
    {
        **MIXED.parameters,
        "rate": fb.Float(0, 1, when={"kind": ["a"]}),
    }
)


@pytest.fixture(params=["second", pytest.param("cuda", marks=NO_CUDA)])
def device(request):
    if request.param == "cuda":
        yield torch.device("cuda")
        return
    with second_device() as stand_in:
        yield stand_in


@pytest.fixture
def factorised_on(monkeypatch):
    """The types of device on which the built-in GP has factorised its trials."""
    seen, factorise = set(), fb.models.SharedPriorGP._factorise

    def noting(model):
        seen.add(model.train_X.device.type)
        return factorise(model)

    monkeypatch.setattr(fb.models.SharedPriorGP, "_factorise", noting)
    return seen


def assert_same_settings(found, expected):
    """A GPU rounds differently, which may move the last digits of a setting."""
    assert found == [pytest.approx(params, abs=1e-3) for params in expected]


def assert_as_on_the_cpu(device, method="ballots", optimizer=None, **terms):
    terms = {"sites": 2, "trials": 4, "initial": 3} | terms
    found, expected = (
        tried(run(method, options={"device": each, "optimizer": optimizer}, **terms))
        for each in (device, "cpu")
    )
    for site in expected:
        assert_same_settings(found[site], expected[site])


@pytest.mark.parametrize("method", [each for each in METHODS if each != "fts"])
def test_each_method_suggests_what_it_does_on_the_cpu(device, method, factorised_on):
    assert_as_on_the_cpu(device, method, space=MIXED, sites=3, privacy=private(method))
    assert (device.type in factorised_on) == (method != "random")


def failing(site, params):
    return math.nan if params["x"] > 0.6 else bowl(site, params)


def measured(site, params):
    return {"value": bowl(site, params), "size": params["x"], "sem": 0.1 * params["y"]}


CASES = {
    "a list": {"space": LISTED},
    "conditions": {"space": CONDITIONAL},
    "failures": {"objective": failing},
    "stated errors": {"objective": measured},
    "limits": {"objective": measured, "limits": {"size": (None, 0.5)}},
    "a front": {
        "objective": measured,
        "direction": {"value": "minimize", "size": "maximize"},
    },
    "stopped trials": {"objective": epochs, "steps": 9, "trials": 2, "sites": 1},
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_problem_runs(device, case, factorised_on):
    assert_as_on_the_cpu(device, **CASES[case])
    assert device.type in factorised_on


@pytest.mark.slow
@pytest.mark.parametrize(
    "acquisition",
    [
        fb.BoTorchOptimizer().acquisition,
        partial(UpperConfidenceBound, beta=2.0),
        partial(qKnowledgeGradient, num_fantasies=2),
    ],
)
def test_a_botorch_model_gets_its_data_there(device, acquisition):
    seen = []

    def model(X, Y, prior):
        seen.append((X.device.type, Y.device.type))
        return fb.BoTorchOptimizer().model(X, Y, mean_module=prior)

    optimizer = fb.BoTorchOptimizer(model=model, acquisition=acquisition)
    options = {"device": device, "optimizer": optimizer}
    result = run("ballots", sites=1, trials=4, options=options)
    assert seen == [(device.type, device.type)]
    assert result.trials["0"][-1].state == "complete"


def test_a_tuner_takes_pending_and_enqueued_trials_and_an_earlier_prior(device):
    earlier = run("ballots", trials=3)
    prior = earlier.federation.prior(earlier.broadcasts)

    def asked(device):
        tuner = fb.Tuner(earlier.federation, "0", trials=5, prior=prior, device=device)
        tuner.optimize(partial(bowl, "0"), until=3)
        tuner.receive(earlier.broadcasts[0])
        tuner.enqueue({"x": 0.5})
        return [tuner.ask().params for _ in range(2)]

    assert_same_settings(asked(device), asked("cpu"))


def test_the_objective_keeps_the_callers_device(device):
    seen = set()

    def note(*_):
        seen.add(torch.empty(1).device.type)
        return 0.5

    federation = fb.Federation(SQUARE, 1, 4, privacy=None)
    fb.simulate(federation, note, device=device)
    fb.Tuner(federation, "0", device=device).optimize(note, callbacks=[note])
    assert seen == {"cpu"}
    with torch.device("meta"):
        fb.Tuner(federation, "0", device=device).optimize(note)
    assert seen == {"cpu", "meta"}


def test_a_store_and_its_messages_do_not_depend_on_it(device, tmp_path, factorised_on):
    federation = fb.Federation(SQUARE, 2, 6, privacy=None, method="shared-gp")
    first = fb.Tuner(federation, "0", storage=tmp_path / "site.db", device=device)
    first.optimize(partial(bowl, "0"), until=4)
    assert first.model().train_X.is_cpu
    twin = fb.Tuner(federation, "0")
    for trial in first.trials:
        twin.add(trial.params, trial.value)
    assert first.update(0).to_json() == twin.update(0).to_json()

    factorised_on.clear()
    pickle.loads(pickle.dumps(first)).ask()
    assert factorised_on == {device.type}
    factorised_on.clear()
    fb.Tuner.open(tmp_path / "site.db").ask()
    assert factorised_on == {"cpu"}


def test_a_prior_that_is_tied_to_the_cpu_is_refused(device):
    layers = torch.nn.Linear(2, 1, dtype=torch.float64), torch.nn.Flatten(-2)
    federation = fb.Federation(SQUARE, 1, 4, privacy=None)
    with pytest.raises(fb.FedBoTorchError, match="prior must take points on"):
        fb.Tuner(federation, "0", prior=torch.nn.Sequential(*layers), device=device)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda:99", "device 'cuda:99' is not available here"),
        ("meta", "device 'meta' is not available here"),
        ("gpu", "device must be a torch.device, or a name such as 'cuda:0', got 'gpu'"),
        (None, "device must be a torch.device"),
    ],
)
def test_a_missing_device_is_refused_before_any_work(name, message, tmp_path):
    federation = fb.Federation(SQUARE, 1, 4, privacy=None)
    with pytest.raises(fb.FedBoTorchError, match=message):
        fb.Tuner(federation, "0", storage=tmp_path / "site.db", device=name)
    with pytest.raises(fb.FedBoTorchError, match=message):
        fb.simulate(federation, bowl, device=name)
    assert not list(tmp_path.iterdir())


def test_a_device_without_float64_is_refused():
    federation = fb.Federation(SQUARE, 1, 4, privacy=None)
    refusal = pytest.raises(fb.FedBoTorchError, match="linear algebra in float64")
    with second_device(has_float64=False) as device, refusal:
        fb.Tuner(federation, "0", device=device)


def test_the_tests_own_device_refuses_what_cuda_does():
    with second_device() as device:
        there, here = torch.ones(2, device=device), torch.ones(2)
        assert (there + here.to(device) + here[0]).tolist() == [3, 3]
        for mistake in (lambda: there + here, lambda: here[there.long()]):
            with pytest.raises(RuntimeError, match="two devices"):
                mistake()
        with pytest.raises((RuntimeError, TypeError), match="numpy"):
            there.numpy()
