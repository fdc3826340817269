"""The shared GP's initial trials."""

from torch import Tensor

from fedbotorch.methods.design import initial_point
from fedbotorch.methods.sites import Sites
from fedbotorch.space.extent import graded_columns

# The share of each range, around its middle, in which the first trial lies.
_MIDDLE = 0.3
# With no more ranges than this, a Latin hypercube comes near the middle by itself.
_FEW = 2


def starting_point(sites: Sites) -> Tensor:
    """The next point, `b x d`, of a Latin hypercube whose first point is drawn inwards.

    With many parameters, random points are all about as far from the middle. One that
    lies near it lets the first release say whether the middle is good.
    """
    graded = graded_columns(sites.campaign.domain)
    is_inwards = sites.step == 0 and graded.sum().item() > _FEW
    margin = (graded * (1 - _MIDDLE) / 2 * is_inwards).expand(len(sites), -1)
    return initial_point(sites, margin, 1 - margin)
