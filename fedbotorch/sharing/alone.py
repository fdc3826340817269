"""The baselines that share nothing."""

from dataclasses import dataclass

from torch import Tensor

from fedbotorch.optimizers import GPOptimizer, Optimizer, SiteBatch
from fedbotorch.optimizers.design import RandomOptimizer, random_point
from fedbotorch.sharing.base import Method


@dataclass(frozen=True, kw_only=True)
class Alone(Method):
    """Each site runs Bayesian optimisation by itself and sends nothing.

    Args:
        acquisition: `"ei"` for expected improvement, or `"ts"` for Thompson sampling.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 2, 8, privacy=None, method=fb.Alone())
        >>> result = fb.simulate(federation, lambda site, params: params["x"])
        >>> result.broadcasts, result.epsilon
        ([], 0.0)
    """

    acquisition: str = "ei"

    def __post_init__(self) -> None:
        GPOptimizer(acquisition=self.acquisition)

    @property
    def optimizer(self) -> Optimizer:
        return GPOptimizer(acquisition=self.acquisition)


@dataclass(frozen=True)
class RandomSearch(Method):
    """Each site draws uniformly from the points that it has not tried."""

    def start(self, sites: SiteBatch) -> Tensor:
        return random_point(sites)

    @property
    def optimizer(self) -> Optimizer:
        return RandomOptimizer()
