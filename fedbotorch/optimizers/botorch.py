"""An optimizer that runs any BoTorch model and acquisition function."""

import inspect
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction, qLogNoisyExpectedImprovement
from botorch.acquisition.acquisition import OneShotAcquisitionFunction
from botorch.acquisition.input_constructors import ACQF_INPUT_CONSTRUCTOR_REGISTRY
from botorch.acquisition.multi_objective.base import (
    MultiObjectiveAnalyticAcquisitionFunction,
    MultiObjectiveMCAcquisitionFunction,
)
from botorch.exceptions import ModelFittingError
from botorch.fit import fit_fully_bayesian_model_nuts, fit_gpytorch_mll
from botorch.generation import gen_candidates_scipy
from botorch.models import ModelListGP, SingleTaskGP
from botorch.models.approximate_gp import ApproximateGPyTorchModel
from botorch.models.model import Model
from botorch.utils.datasets import SupervisedDataset
from botorch.utils.multi_objective import infer_reference_point, is_non_dominated
from botorch.utils.transforms import is_fully_bayesian, standardize
from gpytorch import mlls
from gpytorch.models import ExactGP
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch import pickles
from fedbotorch.acquisition.improvement import PRIOR_BONUS
from fedbotorch.errors import ArgumentError
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import agreement
from fedbotorch.models.means import PriorMean
from fedbotorch.models.merit import centred
from fedbotorch.optimizers.base import Optimizer
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.optimizers.search import best_feasible
from fedbotorch.optimizers.surrogates import impute_failures, warped_scores

logger = logging.getLogger("fedbotorch.optimizer")

_MULTI_OBJECTIVE = (
    MultiObjectiveAnalyticAcquisitionFunction,
    MultiObjectiveMCAcquisitionFunction,
)
# The random points that show an acquisition function's spread, or start its ascent.
_RAW_SAMPLES = 128
# A one-shot acquisition function is climbed from this many starts, for so many steps.
_RESTARTS, _MAX_ITERATIONS = 4, 50
# An acquisition function gets at most this many points at once, to bound its memory.
_CHUNK = 256
# BoTorch draws from torch's global generator, which all threads share.
_generator_lock = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class BoTorchOptimizer(Optimizer):
    """Fits a BoTorch model to a site's trials, and maximises an acquisition function.

    The acquisition function is weighted by the federation's prior, as far as the site's
    own trials agree with it. See [the guide](botorch.md#your-own-model-in-a-tuner).

    Args:
        model: A function `model(X, Y, prior)` that returns a BoTorch model, or a class
            of them. `X` is `n x d` in the unit cube, `Y` is `n x 1`, warped and
            standardised with higher better, and `prior` is a GPyTorch mean or None.
            Failed and stopped trials have estimated scores. A class gets `mean_module`
            and `cat_dims` if it takes them. The model is then fitted, unless it comes
            back in eval mode. A fully Bayesian one needs `botorch[fully-bayesian]`.
        acquisition: A class of BoTorch acquisition functions, which gets its inputs
            from BoTorch's input constructors. Give options with `functools.partial`.
            Any other function is called as `acquisition(model)`. Limits and several
            objectives are folded into one score, unless the class is multi-objective,
            and `Y` is then `n x m`. A one-shot class, such as the knowledge gradient,
            needs a model with `fantasize`, which fully Bayesian models lack.

    Examples:
        >>> from botorch.models import SingleTaskGP
        >>> def model(X, Y, prior):
        ...     return SingleTaskGP(X, Y, mean_module=prior)
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 1, 8, privacy=None)
        >>> optimizer = fb.BoTorchOptimizer(model=model)
        >>> tuner = fb.Tuner(federation, "0", optimizer=optimizer)
        >>> tuner.optimize(lambda params: (params["x"] - 0.3) ** 2)
        >>> round(tuner.best.params["x"], 1)
        0.3
    """

    model: Callable[..., Model] = SingleTaskGP
    acquisition: Callable[..., AcquisitionFunction] = qLogNoisyExpectedImprovement

    __reduce__ = pickles.as_fields

    def __post_init__(self) -> None:
        for name, wanted in [("model", "(X, Y, prior)"), ("acquisition", "a model")]:
            given = getattr(self, name)
            # A model is callable too, but each suggestion needs a new one.
            if not callable(given) or isinstance(given, torch.nn.Module):
                check.refuse(name, f"a class, or a function of {wanted}", given)

    def suggest(self, sites: SiteBatch) -> Tensor:
        masks = torch.eye(len(sites), dtype=torch.bool)
        return torch.cat([self._suggest(sites.select(mask)) for mask in masks])

    def site_model(self, site: SiteBatch) -> Model:
        with _seeded(site):
            return self._fitted(site, self._targets(site))

    def _suggest(self, site: SiteBatch) -> Tensor:
        with _seeded(site):
            Y = self._targets(site)
            acquisition = self._acquisition(site, self._fitted(site, Y), Y)
            draws = site.draws("raw", site.step)
            raw = draws.uniform("points", _RAW_SAMPLES, site.domain.dim)[0]
            raw, seeds = site.domain.closest(site.domain.spread(raw)).to(site.X), None
            surface: Surface = partial(_evaluate, acquisition)
            if isinstance(acquisition, OneShotAcquisitionFunction):
                surface, seeds = _with_fixed_fantasies(site, acquisition, raw)
            if site.prior is not None:
                # BoTorch marks the functions whose values are logs in this way.
                is_log = getattr(acquisition, "_log", False)
                surface = _with_prior(site, surface, is_log, raw)
            return best_feasible(site, surface, seeds)

    def _targets(self, site: SiteBatch) -> Tensor:
        """Return `n x 1` scores, or `n x m` for a multi-objective acquisition class."""
        kind, _ = _class_and_options(self.acquisition)
        if kind is None or not issubclass(kind, _MULTI_OBJECTIVE):
            return standardize(warped_scores(site, site.finished)[0].mT)
        if site.objectives is None or site.objectives.shape[-1] < 2:
            raise ArgumentError(
                f"{kind.__name__} needs several objectives in direction="
            )
        scores, _ = impute_failures(site.X, site.objectives)
        return standardize(centred(scores[0].mT).mT)

    def _fitted(self, site: SiteBatch, Y: Tensor) -> Model:
        # The prior describes one score, so a model of several objectives does without.
        prior = None if site.prior is None or Y.shape[-1] > 1 else PriorMean(site.prior)
        X, (kind, options) = site.X[0].clone(), _class_and_options(self.model)
        if kind is None:
            model = self.model(X, Y, prior)
        else:
            choices = (~site.domain.numeric).nonzero()[:, 0].tolist()
            known = {"mean_module": prior, "prior": prior, "cat_dims": choices}
            model = kind(X, Y, **_accepted_by(kind, known) | options)
        if check.instance("what model returns", model, Model).training:
            initial = [each.detach().clone() for each in model.parameters()]
            try:
                _fit(model)
            except (ModelFittingError, ValueError) as error:
                # A prior raises ValueError when the fit has run into NaN.
                if isinstance(error, ValueError) and "nan" not in str(error):
                    raise
                for each, value in zip(model.parameters(), initial, strict=True):
                    each.data = value
                # Raising would block the site, since its next call has the same trials.
                logger.warning("the model keeps its initial hyperparameters: %s", error)
        return model.eval()

    def _acquisition(self, site: SiteBatch, model: Model, Y: Tensor) -> Any:
        kind, options = _class_and_options(self.acquisition)
        pending = None if site.pending is None else site.pending[0]
        takes_pending = kind and _accepted_by(kind, {"X_pending": pending})
        if pending is not None and not takes_pending:
            # Where a model cannot be conditioned, the search still keeps its distance.
            with torch.no_grad(), suppress(NotImplementedError):
                believed = model.posterior(pending).mean
                model = model.condition_on_observations(pending, believed)
        if kind is None:
            made = self.acquisition(model)
            return check.instance("what acquisition returns", made, AcquisitionFunction)
        inputs = _constructor_inputs(kind, site, model, Y, options)
        return kind(**inputs | ({"X_pending": pending} if takes_pending else {}))


@contextmanager
def _seeded(site: SiteBatch) -> Iterator[None]:
    """Seed BoTorch's draws by the site and the trial, and restore the generator."""
    seed = int(site.draws("botorch", site.step).uniform("seed").item() * 2**32)
    gpus = [site.X.device.index] if site.X.is_cuda else []
    with _generator_lock, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def _class_and_options(given: Any) -> tuple[type | None, dict[str, Any]]:
    """Take apart a class or a `partial` of one. A function has no class."""
    inner = given.func if isinstance(given, partial) and not given.args else given
    return (inner if inspect.isclass(inner) else None), getattr(given, "keywords", {})


def _accepted_by(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in parameters}


def _fit(model: Any) -> None:
    """Fit a model as BoTorch does for its kind. Any other kind has fitted itself."""
    if is_fully_bayesian(model):
        seed = int(torch.randint(2**31, ()))
        fit_fully_bayesian_model_nuts(model, disable_progbar=True, seed=seed)
    elif isinstance(model, ModelListGP):
        fit_gpytorch_mll(mlls.SumMarginalLogLikelihood(model.likelihood, model))
    elif isinstance(model, ExactGP):
        fit_gpytorch_mll(mlls.ExactMarginalLogLikelihood(model.likelihood, model))
    elif isinstance(model, ApproximateGPyTorchModel):
        count = len(model.model.train_targets)
        fit_gpytorch_mll(mlls.VariationalELBO(model.likelihood, model.model, count))


def _constructor_inputs(
    kind: type, site: SiteBatch, model: Model, Y: Tensor, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of an acquisition class, with the user's options on top."""
    X, mask = site.X[0], site.incumbent_mask
    if mask is not None and (inside := mask[0, : site.finished]).any():
        X, Y = X[inside], Y[inside]
    known = {"model": model, "bounds": [(0.0, 1.0)] * X.shape[-1]}
    if issubclass(kind, _MULTI_OBJECTIVE):
        known["ref_point"] = infer_reference_point(Y[is_non_dominated(Y)])
    features = [f"x{column}" for column in range(X.shape[-1])]
    outcomes = [f"y{column}" for column in range(Y.shape[-1])]
    data = SupervisedDataset(X, Y, feature_names=features, outcome_names=outcomes)
    registered = map(ACQF_INPUT_CONSTRUCTOR_REGISTRY.get, kind.__mro__)
    if (construct := next(filter(None, registered), None)) is None:
        return {"model": model} | options
    return _accepted_by(kind, construct(training_data=data, **known)) | options


def _evaluate(acquisition: Any, X: Tensor, fantasies: Tensor | None = None) -> Tensor:
    """Map `... x d` to `...`, with each point as a batch of q = 1."""
    batches = X.reshape(-1, 1, X.shape[-1])
    if fantasies is not None:
        batches = torch.cat([batches, fantasies.expand(len(batches), -1, -1)], 1)
    with torch.no_grad():
        values = torch.cat([acquisition(each) for each in batches.split(_CHUNK)])
    return values.reshape(X.shape[:-1])


def _with_fixed_fantasies(
    site: SiteBatch, acquisition: Any, raw: Tensor
) -> tuple[Surface, Tensor]:
    """Reduce a one-shot function, such as the knowledge gradient, to one of a point.

    Gradient ascent moves a candidate together with the maximiser of each fantasy. The
    maximisers are then held fixed, so that the usual search can keep to valid points.

    Returns:
        The function, and the valid points nearest to where the ascents ended.
    """
    if not hasattr(acquisition.model, "fantasize"):
        raise ArgumentError(
            f"{type(acquisition).__name__} needs a model with `fantasize`, which "
            f"BoTorch's {type(acquisition.model).__name__} does not have"
        )
    count = acquisition.get_augmented_q_batch_size(1)
    incumbent = site.X[0, site.Y[0].nan_to_num(-torch.inf).argmax()]
    # A fantasy's maximum lies near the candidate if it is lucky, or else the incumbent.
    is_lucky = torch.rand(len(raw), count, 1).to(raw.device) < 0.5
    starts = torch.where(is_lucky, raw[:, None], incumbent)
    starts[:, 0] = raw
    with torch.no_grad():
        starts = starts[acquisition(starts).topk(_RESTARTS).indices]
    ends, values = gen_candidates_scipy(
        starts, acquisition, 0.0, 1.0, options={"maxiter": _MAX_ITERATIONS}
    )
    ends = ends.detach().cpu()
    fantasies = site.campaign.domain.closest(ends[int(values.argmax()), 1:]).to(raw)
    seeds = site.domain.closest(ends[:, 0])
    return partial(_evaluate, acquisition, fantasies=fantasies), seeds


@torch.no_grad()
def _with_prior(
    site: SiteBatch, surface: Surface, is_log: bool, raw: Tensor
) -> Surface:
    """Add a bonus where the prior is high, as πBO does (Hvarfner et al., 2022)."""
    prior = site.prior
    assert prior is not None
    scores, _ = warped_scores(site, site.finished)
    weight = PRIOR_BONUS * agreement(prior(site.X), scores)
    if not is_log:
        # Values that are no logs have a scale of their own. They do not sharpen as
        # trials come in, so the bonus must fade instead.
        weight = weight * surface(raw).std() * site.campaign.initial / site.finished
    return lambda X: surface(X) + weight * prior(X)
