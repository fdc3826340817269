"""Points chosen without a model: the initial design, and random search."""

from torch import Tensor

from fedbotorch.acquisition.search import best_untried
from fedbotorch.optimizers.base import Optimizer
from fedbotorch.optimizers.batch import SiteBatch
from fedbotorch.space.encoded import EncodedSpace, distances

# This many spare points are drawn, in case the first one has been tried already.
_SPARES = 16


class RandomOptimizer(Optimizer):
    """Random search."""

    source = "random"

    def suggest(self, sites: SiteBatch) -> Tensor:
        return random_point(sites)


def initial_point(
    sites: SiteBatch, lower: Tensor, upper: Tensor, widths: Tensor | None = None
) -> Tensor:
    """Return the next point of each site's Latin hypercube, `b x d`.

    Args:
        lower: The lower corners of the sites' boxes, `b x d`.
        upper: Their upper corners.
        widths: For each column, the share of its quantiles, about the middle, to aim
            for, `d`. Unlike a box, this rules out no candidate of a list.
    """
    domain, size, tried = sites.domain, sites.campaign.initial, sites.taken
    number, draws = sites.step, sites.draws("design")
    keys = draws.uniform("strata", size, domain.dim)
    strata = (keys < keys[:, number, None]).sum(-2)
    within = draws.uniform(f"point {number}", 1 + _SPARES, domain.dim)
    within[:, 0] = (strata + within[:, 0]) / size
    if widths is not None:
        within = 0.5 + (within - 0.5) * widths
    lower, upper = lower[:, None], upper[:, None]
    if domain.points is None:
        return _first_untried(lower + (upper - lower) * within, domain, tried)

    points = domain.points
    cut = ((lower > 0) | (upper < 1)).any(0)[0]
    values, low, high = points[:, cut], lower[..., cut], upper[..., cut]
    inside = ((values >= low) & ((values < high) | (high == 1))).all(-1)
    targets = (lower + (upper - lower) * within[:, :1]).clone()
    for members in inside.unique(dim=0):
        if members.any():
            sharing = (inside == members).all(-1)
            targets[sharing, 0] = _quantiles(
                points[:, domain.numeric][members], within[sharing, 0], domain
            )
    # Being inside the box outweighs any distance. The draws settle ties.
    closeness = inside * 2.0 * domain.dim - distances(targets, points)[:, 0]
    closeness += 1e-6 * (within[:, 1] @ points.mT)
    return best_untried(points, closeness, domain, tried)


def random_point(sites: SiteBatch) -> Tensor:
    """Draw uniformly from the points that each site has not tried, `b x d`."""
    domain, tried = sites.domain, sites.taken.cpu()
    draws = sites.draws("random", sites.step)
    if domain.points is None:
        points = draws.uniform("point", 1 + _SPARES, domain.dim)
        return _first_untried(points, domain, tried)
    values = draws.uniform("point", len(domain.points))
    return best_untried(domain.points, values, domain, tried)


def _first_untried(points: Tensor, domain: EncodedSpace, tried: Tensor) -> Tensor:
    values = points.new_zeros(points.shape[:-1])
    return best_untried(domain.spread(points), values, domain, tried)


def _quantiles(numbers: Tensor, levels: Tensor, domain: EncodedSpace) -> Tensor:
    """Map `b x d` levels to the quantiles of a candidate list's numeric columns."""
    rows = (levels[:, domain.numeric] * len(numbers)).long().clamp_max(len(numbers) - 1)
    return levels.masked_scatter(domain.numeric, numbers.sort(0).values.gather(0, rows))
