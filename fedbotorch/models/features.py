"""Random Fourier features that every site derives alike from a public seed."""

import copy
import math
from typing import Any

import torch
from botorch.sampling.pathwise.features.generators import GenKernelFeatures
from botorch.sampling.pathwise.features.maps import FeatureMap
from gpytorch.kernels import Kernel
from torch import Tensor, nn

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.devices import on_cpu

# The default for one column. It grows with the root of their number.
_LENGTHSCALE = 0.15


@on_cpu
class RandomFeatures(nn.Module):
    """Features φ of unit norm with φ(x)ᵀφ(y) ≈ exp(−‖x − y‖² / 2ℓ²).

    Maps `... x dim` to `... x count`, in the input's dtype and on its device. Equal
    arguments give equal features on every machine and in every release.

    Args:
        dim: The number of input columns.
        count: The number of features, M.
        lengthscale: ℓ. The default, 0.15·√dim, suits the unit cube.
        seed: Keys the frequencies and phases.

    Examples:
        >>> phi = fb.models.RandomFeatures(dim=2, count=100)(torch.zeros(5, 2))
        >>> phi.shape, round(phi[0].norm().item(), 3)
        (torch.Size([5, 100]), 1.0)
    """

    frequencies: Tensor
    phases: Tensor
    lengthscale: Tensor

    def __init__(
        self,
        dim: int,
        *,
        count: int = 100,
        lengthscale: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.dim = check.integer("dim", dim, 1)
        self.count = check.integer("count", count, 1)
        key = (check.integer("seed", seed), "features")
        if lengthscale is None:
            lengthscale = _LENGTHSCALE * math.sqrt(self.dim)
        lengthscale = check.positive("lengthscale", lengthscale)
        # Each frequency serves twice, a quarter turn apart. That makes the kernel
        # stationary and the norm constant.
        index = torch.arange(self.count)
        pairs = (self.count + 1) // 2
        frequencies = keyed.normal((*key, "frequencies"), pairs, self.dim)
        turns = keyed.uniform((*key, "phases"), pairs)[index // 2] + index % 2 / 4
        self.register_buffer("frequencies", frequencies[index // 2])
        self.register_buffer("phases", 2 * math.pi * turns)
        self.register_buffer("lengthscale", frequencies.new_tensor(lengthscale))

    def forward(self, X: Tensor) -> Tensor:
        return self._embed(X, self.lengthscale)

    def _embed(self, X: Tensor, lengthscale: Tensor) -> Tensor:
        if X.shape[-1:] != (self.dim,):
            check.refuse("X's shape", f"... x {self.dim}", tuple(X.shape))
        if not X.is_floating_point():
            check.refuse("X's dtype", "floating-point", X.dtype)
        scaled = X / lengthscale.to(X)
        waves = (scaled @ self.frequencies.to(X).mT).add_(self.phases.to(X)).cos_()
        if self.count % 2:
            return nn.functional.normalize(waves, dim=-1)
        return waves * math.sqrt(2 / self.count)

    def extra_repr(self) -> str:
        return f"{self.dim}, count={self.count}, lengthscale={self.lengthscale:.3g}"


@on_cpu
class RandomFeatureKernel(Kernel):
    """The GPyTorch kernel k(x, y) = φ(x)ᵀφ(y).

    Unlike GPyTorch's `RFFKernel`, every member of a batch has the same frequencies.
    The lengthscale starts at that of `features`, and can be fitted.

    Args:
        features: φ. The kernel keeps its own copy.
        **kwargs: As for any GPyTorch kernel: `ard_num_dims`, `batch_shape`,
            `active_dims`, `lengthscale_prior`, `lengthscale_constraint`.

    Examples:
        >>> features = fb.models.RandomFeatures(dim=1)
        >>> X = torch.linspace(0, 1, 9, dtype=torch.float64)[:, None]
        >>> gram = fb.models.RandomFeatureKernel(features)(X).to_dense()
        >>> torch.allclose(gram, features(X) @ features(X).T)
        True
    """

    has_lengthscale = True

    def __init__(self, features: RandomFeatures, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check.instance("features", features, RandomFeatures)
        self.to(features.lengthscale)
        self.features = copy.deepcopy(features)
        self.lengthscale = features.lengthscale

    @property
    def is_stationary(self) -> bool:
        return self.features.count % 2 == 0

    def embed(self, X: Tensor) -> Tensor:
        """Apply φ with the kernel's lengthscale, mapping `... x d` to `... x M`."""
        return self.features._embed(X, self.lengthscale)

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any
    ) -> Tensor:
        if params.get("last_dim_is_batch"):
            check.refuse("last_dim_is_batch", "False for this kernel", True)
        left = self.embed(x1)
        right = left if x2 is x1 else self.embed(x2)
        return (left * right).sum(-1) if diag else left @ right.mT


class _ExactFeatureMap(FeatureMap):
    """Gives BoTorch's pathwise sampling the kernel's own features."""

    def __init__(self, kernel: RandomFeatureKernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.num_outputs = kernel.features.count
        self.batch_shape = kernel.batch_shape
        # BoTorch chains a ScaleKernel's transforms onto these.
        self.input_transform = self.output_transform = nn.Identity()

    def forward(self, X: Tensor) -> Tensor:
        if self.kernel.active_dims is not None:
            X = X.index_select(-1, self.kernel.active_dims)
        return self.kernel.embed(X)


@GenKernelFeatures.register(RandomFeatureKernel)
def _exact_feature_map(kernel: RandomFeatureKernel, **_: Any) -> FeatureMap:
    return _ExactFeatureMap(kernel)
