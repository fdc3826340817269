"""What the models share: training data, one cached factorisation, BoTorch's API."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.models.transforms.input import InputTransform
from botorch.posteriors import GPyTorchPosterior, Posterior
from botorch.sampling import MCSampler
from botorch.sampling.pathwise.paths import SamplePath
from botorch.sampling.pathwise.posterior_samplers import DrawMatheronPaths
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DiagLinearOperator, LinearOperator
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.keyed import Draws

Surface = Callable[[Tensor], Tensor]
"""One function for each member of a batch, from `batch x c x d` to `batch x c`."""
FactorsT = TypeVar("FactorsT", bound=tuple)


class FactoredModel(Model, Generic[FactorsT]):
    """A single-output Gaussian model that factorises its training data once."""

    train_X: Tensor
    train_Y: Tensor
    train_Yvar: Tensor | None
    _supports_cache_root = False
    # If this were named `input_transform`, BoTorch's `eval` would need `train_inputs`.
    _transform: InputTransform | None

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None,
        input_transform: InputTransform | None,
    ) -> None:
        super().__init__()
        train_X, train_Y = _checked_data(train_X, train_Y, "train_X", "train_Y")
        self._transform = input_transform
        if input_transform is not None:
            check.instance("input_transform", input_transform, InputTransform)
            train_X = input_transform.to(train_X).train()(train_X)
        # As in BoTorch, the data moves with the model but is not in its state_dict.
        self.register_buffer("train_X", train_X, persistent=False)
        self.register_buffer("train_Y", train_Y, persistent=False)
        variances = _checked_variances("train_Yvar", train_Yvar, train_Y)
        self.register_buffer("train_Yvar", variances, persistent=False)
        self._cache: FactorsT | None = None

    @abstractmethod
    def _factorise(self) -> FactorsT: ...

    @abstractmethod
    def _moments(self, X: Tensor) -> tuple[Tensor, LinearOperator]:
        """Return the latent mean, `batch x q`, and covariance, `batch x q x q`."""

    @abstractmethod
    def _noise_variance(self) -> Tensor:
        """Return the variance of an observation, broadcastable to `batch x q`."""

    @abstractmethod
    def sample_path(self, draws: Draws) -> Surface:
        """Draw one whole function from the posterior for each member of the batch."""

    @property
    def _factors(self) -> FactorsT:
        if self._cache is None:
            self._cache = self._factorise()
        return self._cache

    def _forget(self) -> None:
        """Drop what was computed from the data and the parameters."""
        self._cache = None

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._forget()
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._forget()
        super()._load_from_state_dict(*args, **kwargs)

    def _normals(self, draws: Draws, purpose: str, count: int) -> Tensor:
        """Draw standard normals, `batch x count x 1`."""
        normals = draws.normal(purpose, count).to(self.train_X)
        return normals.reshape(*self.batch_shape, count, 1)

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def batch_shape(self) -> torch.Size:
        return self.train_X.shape[:-2]

    @on_cpu
    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """Return the joint posterior at `X`, whose shape is `batch x q x d`.

        `observation_noise` adds the model's noise if True, or the variances in a
        `batch x q x 1` tensor.
        """
        self.check_points(X)
        if output_indices not in (None, [0]):
            check.refuse("output_indices", "None or [0]", output_indices)
        mean, covariance = self._moments(self.transform_inputs(X))
        if observation_noise is not False:
            noise = self._noise_variance()
            if isinstance(observation_noise, Tensor):
                noise = observation_noise[..., 0]
            elif (known := self._usual_variance) is not None:
                noise = noise + known[..., 0]
            covariance = covariance + DiagLinearOperator(noise.expand_as(mean))
        posterior = GPyTorchPosterior(MultivariateNormal(mean, covariance))
        if posterior_transform is not None:
            return posterior_transform(posterior=posterior, X=X)
        return posterior

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **kwargs: Any
    ) -> Self:
        """Return a new model with the same hyperparameters and more data.

        Args:
            X: `batch x m x d`.
            Y: `batch x m x 1`. Further leading dimensions give a batch of fantasies.
            noise: Their known variances, as in `train_Yvar`.
        """
        for name, value in kwargs.items():
            if value is not None:
                check.refuse(name, "None", value)
        X, Y = _checked_data(X, Y, "X", "Y")
        self.check_points(X)
        model = self._expanded(np.broadcast_shapes(X.shape[:-2], self.batch_shape))

        def joined(old: Tensor, new: Tensor) -> Tensor:
            return torch.cat([old, new.expand(*old.shape[:-2], -1, -1)], -2)

        old, new = model.train_Yvar, _checked_variances("noise", noise, Y)
        if old is not None or new is not None:
            old = torch.zeros_like(model.train_Y) if old is None else old
            model.train_Yvar = joined(old, torch.zeros_like(Y) if new is None else new)
        model.train_X = joined(model.train_X, self.transform_inputs(X))
        model.train_Y = joined(model.train_Y, Y)
        return model

    def fantasize(
        self,
        X: Tensor,
        sampler: MCSampler,
        observation_noise: Tensor | None = None,
        **kwargs: Any,
    ) -> Self:
        """Return a batch of models, each conditioned on one draw of the scores at `X`.

        Args:
            observation_noise: Their known variances; by default `train_Yvar`'s mean.
        """
        known = self._usual_variance if observation_noise is None else observation_noise
        noise = self._noise_variance()[..., None] + (0 if known is None else known)
        Y = sampler(self.posterior(X, observation_noise=noise))
        return self.condition_on_observations(X, Y, known)

    def subset_output(self, idcs: list[int]) -> Self:
        """Return a copy, since the model has only one output."""
        if list(idcs) != [0]:
            check.refuse("idcs", "[0]", idcs)
        return self._expanded(self.batch_shape)

    def transform_inputs(self, X: Tensor, input_transform: Any = None) -> Tensor:
        if input_transform is not None or self._transform is None:
            return super().transform_inputs(X, input_transform)
        return self._transform.eval()(X)

    @property
    def _usual_variance(self) -> Tensor | None:
        return None if self.train_Yvar is None else self.train_Yvar.mean(-2, True)

    def _expanded(self, batch: Sequence[int]) -> Self:
        """Return a copy whose data has this batch shape."""
        # The memo keeps deepcopy off tensors that may be part of an autograd graph.
        kept = (self.train_X, self.train_Y, self.train_Yvar, self._cache)
        model = copy.deepcopy(self, {id(part): part for part in kept})
        for name in ("train_X", "train_Y", "train_Yvar"):
            if (data := getattr(self, name)) is not None:
                setattr(model, name, data.expand(*batch, -1, -1))
        model._forget()
        return model

    def check_points(self, X: Tensor) -> None:
        """Refuse points that are unlike the training data."""
        dim = self.train_X.shape[-1]
        if check.instance("X", X, Tensor).ndim < 2 or X.shape[-1] != dim:
            check.refuse("X's shape", f"batch x q x {dim}", tuple(X.shape))
        if X.dtype != self.train_X.dtype:
            check.refuse("X's dtype", f"the model's, {self.train_X.dtype}", X.dtype)


class _Paths(SamplePath):
    def __init__(self, model: FactoredModel, path: Surface) -> None:
        super().__init__()
        self._path = lambda X: path(model.transform_inputs(X))

    def forward(self, x: Tensor) -> Tensor:
        return self._path(x)

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """Do nothing, since these models are not ensembles."""


@DrawMatheronPaths.register(FactoredModel)
@on_cpu
def _draw_paths(model: FactoredModel, *, sample_shape: torch.Size, **_: Any) -> _Paths:
    """Let BoTorch's `draw_matheron_paths`, and all that uses it, take these models."""
    batch = model._expanded((*sample_shape, *model.batch_shape))
    draws = Draws((seed_or_global(None), "paths"), range(batch.batch_shape.numel()))
    return _Paths(model, batch.sample_path(draws))


def seed_or_global(seed: int | None) -> int:
    """Without a seed, follow `torch.manual_seed`, as BoTorch's own classes do."""
    if seed is None:
        return int(torch.randint(2**62, (), device="cpu"))
    return check.integer("seed", seed)


def inverse_root(matrix: Tensor) -> Tensor:
    """Return the upper-triangular `R` with `R Rᵀ = matrix⁻¹`.

    It is computed in float64, because float32 cannot factorise with little noise.
    """
    lower = torch.linalg.cholesky(matrix.double())
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False).mT


def _checked_variances(name: str, variances: Tensor | None, Y: Tensor) -> Tensor | None:
    """Check noise variances, and expand them to the shape of `Y`."""
    if variances is None:
        return None
    check.all_finite(name, check.instance(name, variances, Tensor))
    if variances.numel() and (lowest := variances.min().item()) < 0:
        check.refuse(name, "at least 0", lowest)
    try:
        return variances.to(Y).expand_as(Y)
    except RuntimeError:
        check.refuse(f"{name}'s shape", str(tuple(Y.shape)), tuple(variances.shape))


def _checked_data(
    X: Tensor, Y: Tensor, x_name: str, y_name: str
) -> tuple[Tensor, Tensor]:
    """Check a data set, and broadcast its batch dimensions."""
    for name, tensor in ((x_name, X), (y_name, Y)):
        check.instance(name, tensor, Tensor)
        if tensor.dtype not in (torch.float32, torch.float64):
            check.refuse(f"{name}'s dtype", "float32 or float64", tensor.dtype)
        check.all_finite(name, tensor)
    if X.ndim < 2:
        check.refuse(f"{x_name}'s shape", "batch x n x d", tuple(X.shape))
    if Y.shape[-2:] != (X.shape[-2], 1):
        check.refuse(f"{y_name}'s shape", f"batch x {X.shape[-2]} x 1", tuple(Y.shape))
    if Y.dtype != X.dtype:
        check.refuse(f"{y_name}'s dtype", f"that of {x_name}, {X.dtype}", Y.dtype)
    try:
        # torch's own function imports sympy, which takes a second.
        batch = np.broadcast_shapes(X.shape[:-2], Y.shape[:-2])
    except ValueError:
        wanted = f"that of {x_name}, {tuple(X.shape[:-2])}"
        check.refuse(f"{y_name}'s batch shape", wanted, tuple(Y.shape[:-2]))
    return X.expand(*batch, -1, -1), Y.expand(*batch, -1, -1)
