"""The shared GP's posterior mean, as a prior for each site."""

from typing import Any, Self

from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.methods.shared_gp.decoding import Belief
from fedbotorch.methods.shared_gp.features import Features

# How far the log of a parameter's relevance shortens its log lengthscale.
_SHIFT = 0.9


class Prior:
    """Where the sites' scores are good, from `... x d` to `...`. It never changes.

    Attributes:
        trust: From 0 to 1. Over the space the function has mean 0, and this standard
            deviation.
        lengthscale_shifts: What to add to a GP's expected log lengthscales, `d`.
    """

    def __init__(self, features: Features, belief: Belief) -> None:
        heights = features(features.reference) @ belief.coefficients
        spread = heights.std(correction=0)
        self.trust = belief.trust * (spread > 1e-12)
        scale = self.trust / spread.clamp_min(1e-12)
        self._terms = features.terms_of(scale * belief.coefficients)
        self._offset = (scale * heights.mean()).item()
        relevance = belief.relevance - belief.relevance.mean()
        self.lengthscale_shifts = (
            -_SHIFT * self.trust * relevance[features.domain.owner]
        )

    def __call__(self, X: Tensor) -> Tensor:
        if X.shape[-1] != (dim := len(self.lengthscale_shifts)):
            check.refuse("X's shape", f"... x {dim}", tuple(X.shape))
        return self._terms(X).sum(-1) - self._offset

    def __deepcopy__(self, memo: Any) -> Self:
        return self
