"""The points that a prior rates best."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch.acquisition.search import maximize
from fedbotorch.models.base import Surface
from fedbotorch.space.encoded import EncodedSpace, distances, reference_points

# In a space too large to list, a further point lies at least this far from the better
# ones. Otherwise all would be the best one, moved by a hair.
_APART = 0.1
# This is large against a prior's range, so a point that is too near is chosen last.
_PENALTY = 1e3
# The search also varies this many of the best reference points.
_SEEDS = 3


@torch.no_grad()
def best_points(prior: Surface, domain: EncodedSpace, count: int) -> Tensor:
    """Return `count` different valid points, or all there are, with the best first."""
    if domain.points is not None:
        heights = torch.cat([prior(part) for part in domain.points.split(4096)])
        return domain.points[heights.argsort(descending=True, stable=True)[:count]]

    reference = reference_points(domain)
    found = reference[:0]

    def apart(X: Tensor) -> Tensor:
        gaps = distances(X, found)
        return prior(X) - _PENALTY * (_APART - gaps).relu().sum(-1)

    for number in range(count):
        heights, rows = apart(reference).topk(_SEEDS)
        tried = torch.cat([reference[rows], found])[None]
        scores = pad(heights, (0, number), value=torch.nan)[None]
        key = ("recommend", number)
        choices = torch.cat([maximize(apart, domain, tried, scores, key), tried[0, :1]])
        found = torch.cat([found, choices[apart(choices).argmax(), None]])
    return found[prior(found).argsort(descending=True, stable=True)]
