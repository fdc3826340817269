"""What a site can see of whether sharing helps. None of it may leave the site."""

from typing import Any

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.scores import normal_ranks
from fedbotorch.space import SearchSpace
from fedbotorch.space.encoded import reference_points

# With fewer trials, a correlation or an importance would mean nothing.
MIN_TRIALS = 3
_POINTS = 256


@torch.no_grad()
def of_site(
    prior: Any, model: SharedPriorGP | None, space: SearchSpace
) -> dict[str, Any]:
    """Return `trust`, `agreement` and `importance`, as `Tuner.diagnostics` has them."""
    trust, agreement = getattr(prior, "trust", None), None
    if prior is not None and model is not None:
        both = torch.stack([prior(model.train_X), model.train_Y[:, 0]])
        correlation = normal_ranks(both).corrcoef()[0, 1]
        agreement = correlation.item() if correlation.isfinite() else None
    return {
        "trust": None if trust is None else float(trust),
        "agreement": agreement,
        "importance": {} if model is None else _importance(model, space),
    }


def _importance(model: SharedPriorGP, space: SearchSpace) -> dict[str, float]:
    """Return each parameter's share of the effects on the model's mean, largest first.

    An effect is the mean squared change when it alone is redrawn (Jansen, 1999).
    """
    domain, marginals = space.domain, model.marginals()
    points = reference_points(domain)
    rows = keyed.uniform(("importance",), 2, _POINTS) * len(points)
    X, donors = points[rows.long()]
    heights, exists = marginals(X)[0], domain.active(donors) > 0

    def effect(parameter: int) -> Tensor:
        redrawn = donors.where((domain.owner == parameter) & exists, X)
        return (marginals(domain.snap(redrawn))[0] - heights).square().mean()

    effects = torch.stack([effect(number) for number in range(len(domain.columns))])
    shares = (effects / effects.sum().clamp_min(1e-12)).tolist()
    return dict(sorted(zip(space.parameters, shares, strict=True), key=lambda p: -p[1]))
