"""The interface of an optimizer."""

from abc import ABC, abstractmethod
from typing import ClassVar

from botorch.models.model import Model
from torch import Tensor

from fedbotorch.models.base import Surface
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.optimizers.search import best_feasible
from fedbotorch.optimizers.surrogates import score_model


class Optimizer(ABC):
    """Chooses a site's next setting from its trials and the federation's prior.

    It is a site's own choice, outside the fingerprint, and takes over after the initial
    trials. It holds settings and no state, and a site's result must not depend on the
    other sites in its batch. Points are in the unit cube, and higher scores are better.

    Examples:
        >>> class Centre(fb.Optimizer):
        ...     def suggest(self, sites):
        ...         return torch.full((len(sites), sites.domain.dim), 0.5)
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 2, 6, privacy=None)
        >>> result = fb.simulate(federation, lambda site, p: 0.0, optimizer=Centre())
        >>> result.trials["0"][-1].params
        {'x': 0.5}
    """

    # What `Trial.metadata` says of the settings that it chooses.
    source: ClassVar[str] = "local"

    @abstractmethod
    def suggest(self, sites: SiteBatch) -> Tensor:
        """Return each site's next point, `b x d`. The nearest valid point is tried.

        Args:
            sites: A batch of `b` sites, and at a real site a batch of one. `X` has the
                trials, `b x n x d`, and `Y` their scores, `b x n`, with NaN for a
                failure. `pending` has the points being tried, `b x p x d`, or is None.
                All three are on the tuner's `device`. `prior` is the federation's
                prior or None, `campaign` has the public facts, and `names` the sites'
                names. `finished` is n, and `step` is n + p. For repeatable random
                numbers on the CPU, call `sites.draws(sites.step).normal("jitter", 3)`.
        """

    def surrogate(self, sites: SiteBatch) -> SharedPriorGP:
        """Return the built-in GP of each site's warped scores and prior, as a batch."""
        return score_model(sites)

    def maximize(self, sites: SiteBatch, function: Surface) -> Tensor:
        """Return each site's best valid point that it has not tried, `b x d`.

        The search avoids pending points, likely failures and likely breaches of limits.

        Args:
            function: A map from `b x c x d`, or `c x d`, to `b x c`.
        """
        return best_feasible(sites, function)

    def site_model(self, site: SiteBatch) -> Model:
        """Return the model that `Tuner.model` gives, for a batch of one site."""
        return self.surrogate(site).first()
