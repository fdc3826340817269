"""A site's own Gaussian process."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from botorch.models.transforms.input import InputTransform
from linear_operator.operators import DenseLinearOperator, LinearOperator
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import cosine_similarity, pad

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.devices import on_cpu
from fedbotorch.models.base import FactoredModel, Surface, inverse_root
from fedbotorch.models.matern import JITTER, Matern52Kernel, fit_hyperparameters
from fedbotorch.models.scaling import warn, warn_if_outside

_PATH_FREQUENCIES = 96
# The log odds that a site agrees with the prior: before it has data, and what each
# further trial adds at a correlation of 1.
_AGREEMENT_LOG_ODDS, _LOG_ODDS_PER_TRIAL = 1.8, 1.2


def correlation(heights: Tensor, scores: Tensor) -> Tensor:
    """Return Pearson's correlation, `batch x 1`, of two `batch x n` tensors."""
    heights, scores = (each - each.mean(-1, keepdim=True) for each in (heights, scores))
    return cosine_similarity(heights, scores, dim=-1)[..., None]


def agreement(heights: Tensor, scores: Tensor) -> Tensor:
    """Return the chance, `batch x 1`, that a prior's heights fit `batch x n` scores."""
    per_trial = _LOG_ODDS_PER_TRIAL * (scores.shape[-1] - 1)
    evidence = per_trial * correlation(heights, scores)
    return (_AGREEMENT_LOG_ODDS + evidence).sigmoid()


class _Factors(NamedTuple):
    """For the Gram matrix K: `root rootᵀ = K⁻¹`, and `weights = K⁻¹ residuals`."""

    root: Tensor
    weights: Tensor
    trend: Tensor


class SharedPriorGP(FactoredModel[_Factors]):
    """The BoTorch model β·prior(x) + a constant + an ARD Matérn-5/2 GP.

    β ~ N(1.1·a, 1) and the constant are integrated out. The agreement a falls from
    1 to 0 as the training data contradict the prior, so an odd site soon ignores it.

    The model fits a and its hyperparameters when it is made. It standardises `train_Y`
    inside, and its posterior is on the scale of `train_Y`.

    It works in float32 and float64, with BoTorch's acquisition functions and
    `draw_matheron_paths`. Its `state_dict` holds no training data. It has no GPyTorch
    likelihood, so list it in a `ModelList`, and not in a `ModelListGP`.

    Args:
        train_X: `batch x n x d`, in the unit cube.
        train_Y: `batch x n x 1`.
        prior: A differentiable map from `... x d` to `...`, in standard deviations of
            the scores, such as `federation.prior(broadcasts)`. None for a site alone.
            The model keeps its own copy.
        train_Yvar: The variance of each score's known error, `batch x n x 1`. It adds
            to the noise that the model fits.
        hyperparameters: `batch x d + 2`, in place of a fit: the logs of the
            lengthscales, and of the standardised signal and noise variances.
        input_transform: A BoTorch transform into the unit cube, such as `Normalize`
            with `bounds=`. The prior gets its output.

    Examples:
        >>> X = torch.linspace(0, 1, 9, dtype=torch.float64)[:, None]
        >>> model = fb.models.SharedPriorGP(X, X.square(), prior=lambda X: X[..., 0])
        >>> round(model.posterior(X.new_tensor([[0.7]])).mean.item(), 2)
        0.49
    """

    offset: Tensor
    scale: Tensor
    agreement: Tensor
    log_variances: Tensor
    # The mean and the spread of β, the prior's coefficient, at full agreement.
    _slope, _slope_std = 1.1, 1.0
    # The regressors at `train_X`, unless gradients must pass through them.
    _train_trend: Tensor | None = None

    @on_cpu
    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        prior: Surface | None,
        *,
        train_Yvar: Tensor | None = None,
        hyperparameters: Tensor | None = None,
        input_transform: InputTransform | None = None,
    ) -> None:
        super().__init__(train_X, train_Y, train_Yvar, input_transform)
        X, Y = self.train_X.detach(), self.train_Y.detach()
        check.integer("the number of points in train_X", X.shape[-2], 1)
        if prior is not None and not callable(prior):
            check.refuse("prior", "a function of X, or None", prior)
        warn_if_outside(X, type(self).__name__)
        if prior is not None and getattr(input_transform, "learn_coefficients", False):
            warn(
                "bounds that are learned from the data shift the prior; give `bounds=`"
            )
        self.prior = copy.deepcopy(prior)
        spread = Y.std(-2, correction=int(Y.shape[-2] > 1))
        self.register_buffer("offset", Y.mean(-2))
        self.register_buffer("scale", spread.where(Y.amax(-2) > Y.amin(-2), 1.0))
        self._check_prior(X)
        trend = self._trend(X)
        if not (trend.requires_grad or self.train_X.requires_grad):
            self._train_trend = trend
        self.register_buffer("agreement", self._agreement(trend).detach())
        if hyperparameters is None:
            shifts = getattr(prior, "lengthscale_shifts", None)
            residuals = self._residuals(trend)
            if train_Yvar is not None:
                errors = self._known_noise[..., 0].sqrt().diag_embed()
                trend = torch.cat([trend, errors], -1)
            hyperparameters = fit_hyperparameters(X, residuals, trend, shifts)
        logs = check.instance("hyperparameters", hyperparameters, Tensor).to(X)
        if logs.shape != (wanted := (*self.batch_shape, X.shape[-1] + 2)):
            check.refuse("hyperparameters' shape", str(wanted), tuple(logs.shape))
        self.covar_module = Matern52Kernel(logs[..., :-2])
        self.register_buffer("log_variances", logs[..., -2:].clone())

    @property
    def hyperparameters(self) -> Tensor:
        """The log hyperparameters as the constructor takes them, `batch x d + 2`."""
        log_lengthscale = self.covar_module.raw_lengthscale[..., 0, :]
        return torch.cat([log_lengthscale, self.log_variances], -1)

    def first(self, **options: Any) -> Self:
        """Return the first model of a batch, as one with no batch dimension."""
        X, Y, logs = self.train_X[0].clone(), self.train_Y[0], self.hyperparameters[0]
        options["train_Yvar"] = None if self.train_Yvar is None else self.train_Yvar[0]
        return type(self)(X, Y, self.prior, hyperparameters=logs, **options)

    @property
    def _signal(self) -> Tensor:
        return self.log_variances[..., :1, None].exp()

    @property
    def _noise(self) -> Tensor:
        return self.log_variances[..., 1:, None].exp() + JITTER

    @property
    def _known_noise(self) -> Tensor:
        """The known noise variances on the standardised scale, `batch x n x 1`."""
        assert self.train_Yvar is not None
        return self.train_Yvar / self.scale[..., None].square()

    @property
    def _train_noise(self) -> Tensor:
        noise = self._noise
        return noise if self.train_Yvar is None else noise + self._known_noise

    def guidance(self) -> Tensor:
        """Return how far the site's trials confirm the prior, 0 to 1, `batch x 1`."""
        return self.agreement

    def _trend(self, X: Tensor) -> Tensor:
        """Return the regressors, whose coefficients have variance 1, any prior last."""
        constant = X.new_ones(*X.shape[:-1], 1)
        if self.prior is None:
            return constant
        return torch.cat([constant, self._slope_std * self.prior(X)[..., None]], -1)

    @property
    def _expected_slope(self) -> Tensor:
        """The prior mean of the last regressor's coefficient. The others have 0."""
        return self.agreement * (self._slope / self._slope_std)

    def _check_prior(self, X: Tensor) -> None:
        if self.prior is not None:
            check.tensor("prior(train_X)", self.prior(X), tuple(X.shape[:-1]))

    def _agreement(self, trend: Tensor) -> Tensor:
        if self.prior is None:
            return torch.zeros_like(self.offset)
        return agreement(trend[..., -1], self._standardised)

    @property
    def _standardised(self) -> Tensor:
        return (self.train_Y[..., 0] - self.offset) / self.scale

    def _residuals(self, trend: Tensor) -> Tensor:
        """Return the standardised targets less their prior mean, `batch x n x 1`."""
        return (self._standardised - self._expected_slope * trend[..., -1])[..., None]

    def _covariance(self, X1: Tensor, X2: Tensor, t1: Tensor, t2: Tensor) -> Tensor:
        """Return the prior covariance of two sets of points with trends t1 and t2."""
        return torch.addcmul(
            t1 @ t2.mT, self._signal, self.covar_module.forward(X1, X2)
        )

    def _rescaled(self, columns: Tensor) -> Tensor:
        """Return the last column, on the scale of `train_Y`."""
        return torch.addcmul(self.offset, self.scale, columns[..., -1])

    def _forget(self) -> None:
        super()._forget()
        self._train_trend = None

    def _factorise(self) -> _Factors:
        trend = self._train_trend
        trend = (self._trend(self.train_X) if trend is None else trend).double()
        X = self.train_X.double()
        gram = self._covariance(X, X, trend, trend)
        gram.diagonal(dim1=-2, dim2=-1).add_(self._train_noise[..., 0])
        root = inverse_root(gram)
        weights = root @ (root.mT @ self._residuals(trend))
        return _Factors(*(each.to(self.train_X) for each in (root, weights, trend)))

    def _conditional(self) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
        """Map points to their mean, their trend and the explained variance's root."""
        root, weights, train_trend = self._factors
        kernel = self.covar_module.against(self.train_X)
        # One product gives both, with the mean in its last column.
        both = torch.cat([root, weights], -1)
        by_kernel = self._signal * both
        by_trend = train_trend.mT @ both
        by_trend[..., -1, -1:].add_(self._expected_slope)

        def conditional(X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            trend = self._trend(X)
            found = (kernel(X) @ by_kernel).add_(trend @ by_trend)
            return self._rescaled(found), trend, found[..., :-1]

        return conditional

    def _moments(self, X: Tensor) -> tuple[Tensor, LinearOperator]:
        mean, trend, explained = self._conditional()(X)
        covariance = self._covariance(X, X, trend, trend) - explained @ explained.mT
        return mean, DenseLinearOperator(covariance * self.scale[..., None].square())

    def marginals(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """Return a map from `batch x c x d` to the mean and the standard deviation."""
        conditional, signal = self._conditional(), self._signal[..., 0]

        def marginals(X: Tensor) -> tuple[Tensor, Tensor]:
            mean, trend, explained = conditional(X)
            return mean, self._std(signal, trend, explained)

        return marginals

    def _std(self, signal: Tensor, trend: Tensor, explained: Tensor) -> Tensor:
        # A norm makes no copy of its large argument, as a sum of squares would.
        added, removed = vector_norm(trend, dim=-1), vector_norm(explained, dim=-1)
        variance = torch.addcmul(signal, added, added)
        variance.addcmul_(removed, removed, value=-1)
        return self.scale * variance.clamp_min_(1e-12).sqrt_()

    def fitted_values(self) -> Tensor:
        """Return the posterior mean at the training points, `batch x n`."""
        misfit = self._train_noise * self._factors.weights
        return self.train_Y[..., 0] - self.scale * misfit[..., 0]

    def _noise_variance(self) -> Tensor:
        return self._noise[..., 0] * self.scale.square()

    def sample_path(self, draws: keyed.Draws) -> Surface:
        """Draw from the prior in Fourier features, and update by Matheron's rule."""
        count, dim = self.train_X.shape[-2:]
        waves = self._prior_waves(draws, dim)
        root, weights, train_trend = self._factors
        slopes = self._normals(draws, "trend", train_trend.shape[-1])
        noise = self._normals(draws, "noise", count) * self._train_noise.sqrt()
        drawn = waves(self.train_X) + train_trend @ slopes + noise
        weights = weights - root @ (root.mT @ drawn)
        slopes = slopes + train_trend.mT @ weights
        slopes[..., -1, :] += self._expected_slope
        weights = weights * self._signal
        kernel = self.covar_module.against(self.train_X)

        def path(X: Tensor) -> Tensor:
            update = kernel(X) @ weights
            return self._rescaled(self._trend(X) @ slopes + waves(X) + update)

        return path

    def _prior_waves(self, draws: keyed.Draws, dim: int) -> Surface:
        """Draw the Matérn part of the prior, as a map to `batch x c x 1`."""
        # The kernel's spectrum is Student's t with five degrees of freedom.
        shared = keyed.normal(draws.shared("spectrum"), dim + 5, _PATH_FREQUENCIES)
        spectrum = shared[:dim] / shared[dim:].square().mean(0).sqrt()
        frequencies = spectrum.to(self.train_X) / self.covar_module.lengthscale.mT
        # A sine and a cosine with normal weights are one shifted cosine.
        pairs = self._normals(draws, "waves", 2 * _PATH_FREQUENCIES)
        first, second = pairs.chunk(2, -2)
        amplitudes = first.hypot(second) * (self._signal / _PATH_FREQUENCIES).sqrt()
        frequencies = frequencies.expand(*self.batch_shape, -1, -1)
        affine = torch.cat([frequencies, first.atan2(second).mT], -2)
        return lambda X: (pad(X, (0, 1), value=1.0) @ affine).cos_() @ amplitudes
