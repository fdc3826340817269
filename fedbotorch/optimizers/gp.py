"""The built-in optimizer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch import pickles
from fedbotorch.acquisition import improvement
from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.guided import GuidedGP
from fedbotorch.optimizers.base import Optimizer
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.optimizers.outputs import OutputModels
from fedbotorch.optimizers.search import best_point
from fedbotorch.optimizers.surrogates import score_model
from fedbotorch.space.encoded import graded_columns


@dataclass(frozen=True, kw_only=True)
class GPOptimizer(Optimizer):
    """Bayesian optimisation with the library's own GP, for all sites in one batch.

    See [the local model](methods.md#the-local-model).

    Args:
        acquisition: `"ei"` for expected improvement, or `"ts"` for Thompson sampling.
        guided: Whether the GP also learns a bowl and a tilt over the ranges, and the
            improvement is weighted by the prior, as under the shared GP.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 1, 10, privacy=None)
        >>> optimizer = fb.GPOptimizer(acquisition="ts")
        >>> tuner = fb.Tuner(federation, "0", optimizer=optimizer)
        >>> tuner.optimize(lambda params: (params["x"] - 0.3) ** 2)
        >>> round(tuner.best.params["x"], 1)
        0.3
    """

    acquisition: str = "ei"
    guided: bool = False

    __reduce__ = pickles.as_fields

    def __post_init__(self) -> None:
        check.one_of("acquisition", self.acquisition, ("ei", "ts"))
        check.instance("guided", self.guided, bool)

    def surrogate(self, sites: SiteBatch) -> SharedPriorGP:
        if not self.guided:
            return score_model(sites)
        graded = graded_columns(sites.campaign.domain)
        return score_model(sites, GuidedGP, graded=graded)

    def suggest(self, sites: SiteBatch) -> Tensor:
        # On tensors this small, inference mode saves a sixth of the time.
        with torch.inference_mode():
            model = self.surrogate(sites)
            if self.acquisition == "ei":
                X = best_point(sites, _log_improvement(sites, model))
            else:
                path = model.sample_path(sites.draws("path", sites.step))
                X = self.maximize(sites, path)
        return X.clone()


def _log_improvement(sites: SiteBatch, model: SharedPriorGP) -> Surface:
    if sites.objectives is not None:
        return improvement.guided(OutputModels(sites).improvement(), model)
    domain = sites.campaign.domain
    if isinstance(model, GuidedGP):
        return improvement.guided_improvement(model, domain, sites.incumbent_mask)
    expected = improvement.expected_improvement(model, sites.incumbent_mask)
    return improvement.away_from_corners(expected, domain)
