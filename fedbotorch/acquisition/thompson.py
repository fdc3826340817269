"""Thompson sampling from a site's own model, and from a broadcast."""

import math
from collections.abc import Sequence

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.acquisition.regions import Regions
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError
from fedbotorch.keyed import Draws, Key
from fedbotorch.models.base import FactoredModel, Surface, seed_or_global
from fedbotorch.models.features import RandomFeatures

# Pending points keep this distance in one column, and √d times it in d.
PENDING_RADIUS = 0.025
# What repeating a pending point costs, in the largest values that a broadcast can give.
_REPEAT_COST = 100.0


@on_cpu
class ThompsonSampling(AcquisitionFunction):
    """The value of one function drawn from a model's posterior.

    The draw is fixed, and differentiable in `X`. With `q > 1`, each point has its own
    draw and their values are summed.

    Args:
        model: A model from `fedbotorch.models`.
        seed: Keys the draws. Without it they follow torch's global generator.
        X_pending: Points that are being tried, `p x d`. Each set of them has its own
            draws, so a batch can be chosen one point at a time.

    Examples:
        >>> X = torch.linspace(0, 1, 9, dtype=torch.float64)[:, None]
        >>> model = fb.models.SharedPriorGP(X, -(X - 0.5).abs(), prior=None)
        >>> acquisition = fb.acquisition.ThompsonSampling(model, seed=0)
        >>> X[acquisition(X[:, None]).argmax()].tolist()
        [0.5]
    """

    def __init__(
        self,
        model: FactoredModel,
        *,
        seed: int | None = None,
        X_pending: Tensor | None = None,
    ) -> None:
        if not isinstance(model, FactoredModel):
            raise ArgumentError(
                f"model must come from fedbotorch.models, got {type(model).__name__}. "
                "For other GPs, use BoTorch's PathwiseThompsonSampling"
            )
        super().__init__(model)
        self.seed = seed_or_global(seed)
        self._paths: dict[Key, Surface] = {}
        self.set_X_pending(X_pending)

    @t_batch_mode_transform(assert_output_shape=False)
    def forward(self, X: Tensor) -> Tensor:
        """Map `batch x q x d` to `batch`, which broadcasts with the model's batch."""
        self.model.check_points(X)
        points = enumerate(self.model.transform_inputs(X).split(1, -2))
        return torch.cat([self._path(slot)(each) for slot, each in points], -1).sum(-1)

    @torch.no_grad()
    def _path(self, slot: int) -> Surface:
        # Their number would not do: `optimize_acqf_cyclic` always has q − 1 pending.
        pending = [] if self.X_pending is None else self.X_pending.flatten().tolist()
        key: tuple[int | str, ...] = (self.seed, "thompson", slot)
        key += tuple(map(repr, pending))
        if key not in self._paths:
            members = range(self.model.batch_shape.numel())
            self._paths[key] = self.model.sample_path(Draws(key, members))
        return self._paths[key]


@on_cpu
class FederatedThompsonSampling(AcquisitionFunction):
    """φ(x)ᵀω⁽ᵖ⁾, where ω⁽ᵖ⁾ is the broadcast's vector for the box that holds x.

    It is smooth within each box, and jumps between them.

    Args:
        features: The federation's φ, with M features.
        vectors: A broadcast's vectors, `P x M`.
        columns: The columns that the P boxes cut; by default all. A federation cuts
            those of its `Float` and `Int` parameters, if it has any.
        X_pending: Points that are being tried, `p x d`. A broadcast is one draw, so
            the value falls steeply near them, and a batch holds different points.

    Examples:
        >>> X = torch.linspace(0, 1, 9, dtype=torch.float64)[:, None]
        >>> features = fb.models.RandomFeatures(dim=1)
        >>> vectors = features(X.new_tensor([[0.25]]))
        >>> acquisition = fb.acquisition.FederatedThompsonSampling(features, vectors)
        >>> X[acquisition(X[:, None]).argmax()].tolist()
        [0.25]
    """

    vectors: Tensor

    def __init__(
        self,
        features: RandomFeatures,
        vectors: Tensor,
        *,
        columns: Sequence[int] | None = None,
        X_pending: Tensor | None = None,
    ) -> None:
        super().__init__(model=None)
        self.features = check.instance("features", features, RandomFeatures)
        shape = tuple(check.instance("vectors", vectors, Tensor).shape)
        if len(shape) != 2 or shape[0] == 0 or shape[1] != features.count:
            check.refuse("vectors' shape", f"P x {features.count}", shape)
        check.all_finite("vectors", vectors)
        ordered = torch.zeros(features.dim, dtype=torch.bool)
        for column in [] if columns is None else check.ordered("columns", columns):
            column = check.integer("each of columns", column, 0, features.dim - 1)
            ordered[column] = True
        self._regions = Regions(len(vectors), ordered)
        self.register_buffer("vectors", vectors)
        self.set_X_pending(X_pending)

    @t_batch_mode_transform(expected_q=1, assert_output_shape=False)
    def forward(self, X: Tensor) -> Tensor:
        """Map `batch x 1 x d` to `batch`."""
        values = self.surface(X)[..., 0]
        if self.X_pending is None:
            return values
        radius = PENDING_RADIUS * math.sqrt(X.shape[-1])
        # The square keeps the slope continuous, which L-BFGS needs.
        overlap = (1 - (X - self.X_pending.to(X)).norm(dim=-1) / radius).relu().square()
        height = self.vectors.norm(dim=-1).max().item() or 1.0
        return values - _REPEAT_COST * height * overlap.sum(-1)

    def surface(self, X: Tensor) -> Tensor:
        """Map `... x d` to `...`."""
        return torch.linalg.vecdot(
            self.features(X), self.vectors.to(X)[self._regions.index(X)]
        )
