"""The campaigns' objective, which trains a network and records what that cost."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from fedbotorch.bench.campaigns.data import Campaign
from fedbotorch.bench.campaigns.networks import network
from fedbotorch.bench.problems.training import train
from fedbotorch.space.search_space import Params

EPOCHS = 27


class Result(NamedTuple):
    """A complete training's losses, and the epochs that its site had spent by then."""

    valid: float
    test: float
    epochs: int


class Trainer:
    """The objective for one seed. Every tuner gets the same sites, rows and weights."""

    def __init__(self, campaign: Campaign, seed: int) -> None:
        self.space, self.seed = campaign.space, seed
        self.sites = {str(n): split for n, split in enumerate(campaign.splits(seed))}
        self.epochs = dict.fromkeys(self.sites, 0)
        self.results: dict[str, list[Result]] = {site: [] for site in self.sites}
        self._classes = 1 + int(campaign.y.max())

    def site_seed(self, site: str) -> int:
        return len(self.sites) * self.seed + int(site)

    def __call__(self, site: str, params: Params) -> Iterator[float]:
        """Yield the validation loss after each epoch."""
        (X, y), valid, test = self.sites[site]
        torch.manual_seed(self.site_seed(site))
        model = network(params, X.shape[1:], self._classes)
        for epoch in train(model, X, y, params, EPOCHS, fused=True):
            self.epochs[site] += 1
            loss = _brier_score(model, *valid)
            if epoch == EPOCHS and math.isfinite(loss):
                result = Result(loss, _brier_score(model, *test), self.epochs[site])
                self.results[site].append(result)
            yield loss

    def curves(self, epochs: int) -> Tensor:
        """Return the losses of each site's chosen model, `2 x sites x epochs`.

        After each epoch, that is the site's best complete training by validation. The
        first row has its validation loss, and the second its held-out loss. A site with
        no better model guesses that all classes are equally likely.
        """
        curves = torch.full((2, len(self.sites), epochs), 1 - 1 / self._classes)
        for site, results in enumerate(self.results.values()):
            for valid, test, spent in results:
                if spent <= epochs and valid < curves[0, site, -1]:
                    curves[:, site, spent - 1 :] = torch.tensor([[valid], [test]])
        return curves


@torch.no_grad()
def _brier_score(model: nn.Module, X: Tensor, y: Tensor) -> float:
    """Return the Brier score. It is bounded, so one row cannot decide the mean."""
    chances = model.eval()(X).softmax(-1)
    return (chances - one_hot(y, chances.shape[-1])).square().sum(-1).mean().item()
