"""Objectives that train a torch classifier on each site's own data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedbotorch.bench.comparison import Problem
from fedbotorch.space import SearchSpace

# A site's inputs and labels: for training, for validation, and perhaps for a test.
Split = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Classification:
    """An objective that returns the validation log-loss of a network after SGD."""

    space: SearchSpace
    splits: Sequence[Split]
    network: Callable[[dict[str, Any]], nn.Module]
    epochs: int
    batch_size: int

    def problem(self, seed: int, *, trials: int) -> Problem:
        sites = len(self.splits)
        return Problem(space=self.space, objective=self, sites=sites, trials=trials)

    def __call__(self, site: str, params: dict[str, Any]) -> float:
        (X, y), (valid_X, valid_y) = self.splits[int(site)]
        params = {"batch_size": self.batch_size} | params
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(site))
            model = self.network(params)
            list(train(model, X, y, params, self.epochs))
        with torch.no_grad():
            return cross_entropy(model(valid_X), valid_y).item()


def train(
    model: nn.Module,
    X: Tensor,
    y: Tensor,
    params: dict[str, Any],
    epochs: int,
    fused: bool | None = None,
) -> Iterator[int]:
    """Train `model`, and yield the number of each finished epoch.

    `params` must have "lr", "weight_decay" and "batch_size". It may have "momentum",
    "optimizer", "schedule" and "lr_decay".
    """
    rates = {n: params[n] for n in ("lr", "weight_decay", "momentum") if n in params}
    kind = torch.optim.AdamW if params.get("optimizer") == "adamw" else torch.optim.SGD
    optimizer = kind(model.parameters(), **rates, fused=fused)
    (group,) = optimizer.param_groups
    for epoch in range(epochs):
        if params.get("schedule") == "cosine":
            group["lr"] = (1 + math.cos(math.pi * epoch / epochs)) / 2 * params["lr"]
        model.train()
        for batch in torch.randperm(len(X)).split(params["batch_size"]):
            optimizer.zero_grad()
            cross_entropy(model(X[batch]), y[batch]).backward()
            optimizer.step()
        group["lr"] *= 1 - params.get("lr_decay", 0.0)
        yield epoch + 1


def split_in_halves(X: Tensor, y: Tensor, rows: Tensor) -> Split:
    """Alternate a site's rows, sorted by label, so that both halves have each class."""
    rows = rows[y[rows].argsort(stable=True)]
    return [(X[half], y[half]) for half in (rows[0::2], rows[1::2])]


def split_in_time(X: Tensor, y: Tensor, rows: Tensor) -> Split:
    """Cut each class's rows in two, and centre X on the training half.

    Neighbouring windows of a recording overlap, so a random split would leak. For the
    same reason, the row at the cut is left out.
    """
    by_class = []
    for label in y[rows].unique():
        own = rows[y[rows] == label]
        by_class.append([own[: len(own) // 2], own[len(own) // 2 + 1 :]])
    parts = [torch.cat(each) for each in zip(*by_class, strict=True)]
    centre = X[parts[0]].mean(0)
    return [(X[part] - centre, y[part]) for part in parts]
