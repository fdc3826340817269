"""The references that share nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.messages import Broadcast
from fedbotorch.methods.base import Method
from fedbotorch.methods.design import random_point
from fedbotorch.methods.local import ACQUISITIONS, local_choice
from fedbotorch.methods.sites import Sites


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
        check.one_of("acquisition", self.acquisition, ACQUISITIONS)

    def suggest(self, sites: Sites, broadcasts: Sequence[Broadcast]) -> Tensor:
        return local_choice(sites, self.model(sites), self.acquisition)


@dataclass(frozen=True)
class RandomSearch(Method):
    """Each site draws uniformly from the points that it has not tried."""

    def start(self, sites: Sites) -> Tensor:
        return random_point(sites)

    def suggest(self, sites: Sites, broadcasts: Sequence[Broadcast]) -> Tensor:
        return random_point(sites)

    def trial_sources(self, sites: Sites, broadcasts: Sequence[Broadcast]) -> list[str]:
        return ["random"] * len(sites)
