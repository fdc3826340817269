"""Any method's prior as a GPyTorch mean, or blended with an earlier campaign's."""

from importlib import import_module
from typing import Any, Protocol

from gpytorch.means import Mean
from torch import Tensor

from fedbotorch.models.base import Surface
from fedbotorch.models.scaling import warn_if_outside


class TrustedPrior(Protocol):
    """Where the sites' scores are good, from `... x d` to `...`.

    Attributes:
        trust: From 0 to 1.
        lengthscale_shifts: What to add to a GP's expected log lengthscales, `d`.
    """

    trust: Tensor
    lengthscale_shifts: Tensor

    def __call__(self, X: Tensor) -> Tensor: ...


class PriorMean(Mean):
    """A prior as a GPyTorch mean, with its `trust` and `lengthscale_shifts`."""

    def __init__(self, prior: TrustedPrior) -> None:
        super().__init__()
        self._prior = prior
        self.trust = prior.trust.clone()
        self.lengthscale_shifts = prior.lengthscale_shifts.clone()

    def forward(self, X: Tensor) -> Tensor:
        warn_if_outside(X, "the prior")
        return self._prior(X)


class BlendedPrior:
    """An earlier prior and a new one, each as far as it is trusted."""

    def __init__(self, earlier: Surface, new: TrustedPrior) -> None:
        self._earlier, self._new = earlier, new
        self._divisor = max(1.0, float(getattr(earlier, "trust", 1) + new.trust))
        shifts = getattr(earlier, "lengthscale_shifts", 0) + new.lengthscale_shifts
        self.lengthscale_shifts = shifts / self._divisor

    def __call__(self, X: Tensor) -> Tensor:
        return (self._earlier(X) + self._new(X)) / self._divisor


def __getattr__(name: str) -> Any:
    """A prior or a sampler that the first release pickled looks for `Prior` here."""
    if name != "Prior":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("fedbotorch.methods.shared_prior.prior").Prior
