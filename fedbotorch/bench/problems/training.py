"""Objectives that train a torch classifier on each site's own data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedbotorch.bench.comparison import Problem
from fedbotorch.space import SearchSpace


class Split(NamedTuple):
    train_X: Tensor
    train_y: Tensor
    valid_X: Tensor
    valid_y: Tensor

    @classmethod
    def of(cls, X: Tensor, y: Tensor, train: Tensor, valid: Tensor) -> "Split":
        return cls(X[train], y[train], X[valid], y[valid])


@dataclass(frozen=True)
class Classification:
    """The validation log-loss after SGD.

    `space` must have "lr" and "weight_decay". It may have "momentum", "batch_size" and
    "lr_decay", and whatever `network` reads.
    """

    space: SearchSpace
    splits: Sequence[Split]
    network: Callable[[dict[str, Any]], nn.Module]
    epochs: int
    batch_size: int

    def problem(self, seed: int, *, trials: int) -> Problem:
        return Problem(
            space=self.space,
            objective=self,
            sites=len(self.splits),
            trials=trials,
        )

    def __call__(self, site: str, params: dict[str, Any]) -> float:
        split = self.splits[int(site)]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(site))
            model = self.network(params)
            self._train(model, split.train_X, split.train_y, params)
        with torch.no_grad():
            return cross_entropy(model(split.valid_X), split.valid_y).item()

    def _train(
        self, model: nn.Module, X: Tensor, y: Tensor, params: dict[str, Any]
    ) -> None:
        optimiser = torch.optim.SGD(
            model.parameters(),
            lr=params["lr"],
            momentum=params.get("momentum", 0.0),
            weight_decay=params["weight_decay"],
        )
        for _ in range(self.epochs):
            order = torch.randperm(len(X))
            for rows in order.split(params.get("batch_size", self.batch_size)):
                optimiser.zero_grad()
                cross_entropy(model(X[rows]), y[rows]).backward()
                optimiser.step()
            optimiser.param_groups[0]["lr"] *= 1 - params.get("lr_decay", 0.0)


def halves(X: Tensor, y: Tensor, rows: Tensor) -> Split:
    """Alternate a site's rows, sorted by label, so that both halves have each class."""
    rows = rows[y[rows].argsort(stable=True)]
    return Split.of(X, y, rows[0::2], rows[1::2])
