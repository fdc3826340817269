"""Stock BoTorch models and acquisition functions inside the tuner."""

import pickle
from functools import partial

import optuna
import pytest
import torch
from botorch import acquisition as acq
from botorch import models
from botorch.acquisition.multi_objective import qLogNoisyExpectedHypervolumeImprovement
from botorch.exceptions import ModelFittingError
from botorch.models.fully_bayesian import SaasFullyBayesianSingleTaskGP
from botorch.models.map_saas import AdditiveMapSaasSingleTaskGP
from botorch.optim import optimize_acqf

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from fedbotorch.optimizers import botorch
from tests.helpers import LISTED, MIXED, SQUARE, bowl, run, sample_data, tried
from tests.integrations.optuna.studies import objective, settings
from tests.training import OPTIMISERS, TWO, optimiser_loss

# BoTorch warns of its own numerical repairs, as it would in a user's loop.
pytestmark = pytest.mark.filterwarnings(
    "ignore::botorch.exceptions.OptimizationWarning",
)
UCB = partial(acq.UpperConfidenceBound, beta=2.0)
KG = partial(acq.qKnowledgeGradient, num_fantasies=8)


def tuner_of(space=SQUARE, trials=10, terms=None, **options):
    federation = fb.Federation(space, 1, trials, privacy=None, **terms or {})
    return fb.Tuner(federation, "0", optimizer=fb.BoTorchOptimizer(**options))


def loss(params):
    return bowl("0", params)


def mixed_gp(X, Y, prior):
    """It keeps its first hyperparameters, because each fit takes seconds."""
    return models.MixedSingleTaskGP(X, Y, cat_dims=[3, 4, 5]).eval()


@pytest.fixture(scope="module")
def campaign():
    return run("shared-gp", sites=30, trials=6)


def informed(campaign, **options):
    """A site with three poor trials that agree with the broadcasts."""
    optimizer = fb.BoTorchOptimizer(**options)
    tuner = fb.Tuner(campaign.federation, "0", optimizer=optimizer)
    for x, y in [(0.9, 0.05), (0.95, 0.9), (0.7, 0.2)]:
        tuner.add({"x": x, "y": y}, loss({"x": x, "y": y}))
    return tuner


@pytest.mark.parametrize(
    ("space", "model", "acquisition"),
    [
        (SQUARE, models.SingleTaskGP, acq.qLogNoisyExpectedImprovement),
        (MIXED, mixed_gp, acq.qLogNoisyExpectedImprovement),
        (MIXED, mixed_gp, UCB),
        pytest.param(SQUARE, models.SingleTaskGP, KG, marks=pytest.mark.slow),
    ],
)
def test_its_trials_teach_it_where_the_optimum_is(space, model, acquisition):
    """The knowledge gradient does not try its best guess, so judge by the model's."""
    tuner = tuner_of(space, 14, model=model, acquisition=acquisition)
    tuner.optimize(loss)
    assert len({tuple(t.params.values()) for t in tuner.trials}) == 14
    settings = space.decode(sample_data(500, dim=space.dim)[0])
    guess = tuner.model().posterior(space.encode(settings)).mean.argmax()
    assert loss(settings[guess]) < sorted(map(loss, settings))[50]


@pytest.mark.parametrize("acquisition", [acq.qLogNoisyExpectedImprovement, UCB, KG])
def test_a_saas_model_runs_beside_a_pending_trial(acquisition, campaign, saas_draws):
    def model(X, Y, prior):
        made = SaasFullyBayesianSingleTaskGP(X, Y)
        made.load_mcmc_samples(saas_draws)
        return made.eval()

    tuner = informed(campaign, model=model, acquisition=acquisition)
    tuner.receive(campaign.broadcasts[0])
    if acquisition is KG:
        with pytest.raises(fb.FedBoTorchError, match="needs a model with `fantasize`"):
            tuner.ask()
    else:
        assert tuner.ask().params != tuner.ask().params


@pytest.fixture(scope="module")
def saas_draws():
    """Three draws of the hyperparameters, since each run of NUTS takes seconds."""
    return {
        "lengthscale": torch.tensor([[0.3, 0.5], [0.6, 0.4], [0.5, 1.0]]).double(),
        "outputscale": torch.ones(3).double(),
        "mean": torch.zeros(3).double(),
        "noise": torch.full((3, 1), 0.01).double(),
    }


@pytest.mark.slow
def test_a_saas_model_is_fitted_by_nuts(campaign):
    model = informed(campaign, model=SaasFullyBayesianSingleTaskGP).model()
    assert model.covar_module.base_kernel.lengthscale.shape == (16, 1, 2)


@pytest.mark.parametrize("acquisition", [acq.qLogNoisyExpectedImprovement, UCB])
def test_a_model_without_a_mean_gains_from_the_prior(acquisition, campaign):
    def model(X, Y, prior):
        return AdditiveMapSaasSingleTaskGP(X, Y)

    alone, shared = (
        informed(campaign, model=model, acquisition=acquisition) for _ in "ab"
    )
    for broadcast in campaign.broadcasts:
        shared.receive(broadcast)
    assert loss(shared.ask().params) < min(loss(alone.ask().params) / 2, 0.05)


def test_the_model_gets_the_trials_and_the_federations_prior(campaign):
    seen = []

    def model(X, Y, prior):
        seen.append((X, Y, prior))
        return models.SingleTaskGP(X, Y, mean_module=prior)

    (tuner := informed(campaign, model=model)).abandon(tuner.ask())
    tuner.receive(campaign.broadcasts[0])
    fitted = tuner.model()
    (_, _, before), (X, Y, prior) = seen
    assert before is None
    assert X.allclose(SQUARE.encode([t.params for t in tuner.trials]))
    assert Y[:, 0].argsort(descending=True).tolist() == [2, 1, 0]
    assert prior(X).equal(campaign.federation.prior(campaign.broadcasts[:1])(X))
    assert (fitted.mean_module, fitted.training) == (prior, False)


def test_ballots_reach_a_model_as_its_mean():
    voted = run("ballots", sites=12, trials=3)
    tuner = fb.Tuner(voted.federation, "0", optimizer=fb.BoTorchOptimizer())
    tuner.receive(voted.broadcasts[0])
    tuner.optimize(loss)
    model, X = tuner.model(), sample_data(9)[0]
    assert isinstance(model, models.SingleTaskGP)
    assert model.mean_module(X).equal(voted.federation.prior(voted.broadcasts)(X))


def test_a_model_is_fitted_unless_it_comes_back_in_eval_mode(campaign):
    def lengthscale(mode):
        def model(X, Y, prior):
            return models.SingleTaskGP(X, Y).train(mode)

        with torch.inference_mode():
            return informed(campaign, model=model).model().covar_module.lengthscale

    untouched = models.SingleTaskGP(*[torch.zeros(1, n).double() for n in (2, 1)])
    assert lengthscale(False).allclose(untouched.covar_module.lengthscale)
    assert not lengthscale(True).allclose(untouched.covar_module.lengthscale)


def test_it_finds_the_maximum_that_botorchs_own_search_finds():
    tuner = tuner_of(acquisition=UCB, terms={"initial": 8})
    tuner.optimize(loss, until=8)
    function = UCB(tuner.model())
    _, best = optimize_acqf(function, SQUARE.bounds, 1, 8, 256)
    assert function(SQUARE.encode([tuner.ask().params])) > best - 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"model": fb.models.SharedPriorGP, "acquisition": acq.LogExpectedImprovement},
        {"acquisition": acq.qUpperConfidenceBound},
        pytest.param({"model": models.MixedSingleTaskGP}, marks=pytest.mark.slow),
        pytest.param({"model": models.SingleTaskVariationalGP}, marks=pytest.mark.slow),
        {"model": lambda X, Y, _: models.ModelListGP(models.SingleTaskGP(X, Y))},
        {"acquisition": lambda model: acq.PosteriorStandardDeviation(model)},
        {"acquisition": type("Mine", (acq.UpperConfidenceBound,), {})},
        {"acquisition": acq.qMaxValueEntropy},
        pytest.param({"acquisition": KG}, marks=pytest.mark.slow),
        pytest.param(
            {"model": AdditiveMapSaasSingleTaskGP, "acquisition": KG},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_pending_points_choices_and_conditions(options):
    tuner = tuner_of(OPTIMISERS, **options)
    tuner.optimize(lambda params: optimiser_loss("0", params), until=3)
    tuner.enqueue({"schedule": "step"})
    asked = [tuner.ask().params for _ in range(3)]
    assert (asked[0]["optimizer"], "decay" in asked[0]) == ("sgd", True)
    X = OPTIMISERS.encode(asked)
    assert OPTIMISERS.decode(X) == [pytest.approx(each) for each in asked]
    assert torch.pdist(X).min() > 0.05


def test_a_simulation_equals_a_tuner_and_a_study_and_leaves_torchs_generator_alone():
    optimizer, state = fb.BoTorchOptimizer(), torch.get_rng_state()
    result = run(
        "alone", space=SQUARE, sites=2, trials=7, options={"optimizer": optimizer}
    )
    assert torch.get_rng_state().equal(state)
    assert tried(result) != tried(run("alone", sites=2, trials=7))
    torch.manual_seed(1)
    (tuner := fb.Tuner(result.federation, "0", optimizer=optimizer)).optimize(loss)
    assert tuner.trials == result.trials["0"]
    sampler = FederatedSampler(result.federation, "0", optimizer=optimizer)
    (
        study := optuna.create_study(sampler=pickle.loads(pickle.dumps(sampler)))
    ).optimize(objective, 7)
    assert settings(study) == tried(result)["0"]


def test_it_is_outside_the_fingerprint_and_the_store(tmp_path):
    federation, path = fb.Federation(LISTED, 2, 8, privacy=None), tmp_path / "site.db"
    own = fb.Tuner(federation, "0", storage=path, optimizer=fb.BoTorchOptimizer())
    own.optimize(lambda params: None if params["x"] > 0.8 else loss(params), until=5)
    assert fb.Server(federation).submit(own.update(0))
    assert isinstance(pickle.loads(pickle.dumps(own)).model(), models.SingleTaskGP)
    assert set(own.diagnostics()["importance"]) == {"x", "y"}
    (resumed := fb.Tuner.open(path)).optimize(loss)
    assert all(trial.params in LISTED.candidates for trial in resumed.trials)


def test_thompson_sampling_still_follows_its_broadcasts():
    options = {"optimizer": fb.BoTorchOptimizer(acquisition=UCB)}
    trials = run("fts", sites=4, trials=7, options=options).trials.values()
    sources = {trial.metadata["source"] for own in trials for trial in own[5:]}
    assert sources == {"federated", "local"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_a_hypervolume_acquisition_gets_each_objective():
    kind = qLogNoisyExpectedHypervolumeImprovement
    tuner = tuner_of(trials=6, terms={"direction": TWO}, acquisition=kind)
    tuner.optimize(lambda params: {"error": loss(params), "speed": params["x"]})
    assert tuner.model().num_outputs == 2
    assert len([trial for trial in tuner.front if trial.id >= 3]) >= 2
    with pytest.raises(fb.FedBoTorchError, match="needs several objectives"):
        tuner_of(acquisition=kind).optimize(loss)


def test_a_fit_that_fails_is_logged_and_blocks_no_site(monkeypatch, caplog):
    def fail(mll):
        raise ModelFittingError("All attempts to fit the model have failed.")

    monkeypatch.setattr(botorch, "fit_gpytorch_mll", fail)
    (tuner := tuner_of(trials=4)).optimize(loss)
    assert (tuner.remaining, "initial hyperparameters" in caplog.text) == (0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gp"}, "model must be a class, or a function"),
        ({"model": torch.nn.Linear(2, 1)}, "model must be a class, or a function"),
        ({"model": lambda X, Y, prior: None}, "what model returns must be a Model"),
        ({"acquisition": lambda model: model}, "must be an AcquisitionFunction"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        tuner_of(**options).optimize(loss)
