"""Each site's network, its three sets of rows, and a count of what was trained."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from fedbotorch import keyed
from fedbotorch.bench.problems.digits import digit_shares
from fedbotorch.bench.problems.people import read_people
from fedbotorch.errors import ArgumentError
from fedbotorch.space import Choice, Float, Int, SearchSpace
from fedbotorch.space.search_space import Params

SITES, EPOCHS = 12, 27
SPACE = SearchSpace(
    {
        "optimizer": Choice(["adamw", "sgd"]),
        "lr": Float(1e-5, 1.0, log=True),
        "momentum": Float(0.0, 0.99, when={"optimizer": ["sgd"]}),
        "weight_decay": Float(1e-6, 1.0, log=True),
        "schedule": Choice(["constant", "cosine"]),
        "batch_size": Int(16, 128, log=True),
        "layers": Choice([0, 1, 2]),
        "width": Int(16, 256, log=True, when={"layers": [1, 2]}),
        "dropout": Float(0.0, 0.7, when={"layers": [1, 2]}),
    }
)
# torch's own defaults for AdamW, on a small MLP.
DEFAULT: Params = {
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 1e-2,
    "schedule": "constant",
    "batch_size": 32,
    "layers": 1,
    "width": 64,
    "dropout": 0.1,
}
Rows = tuple[Tensor, Tensor]


class Data(NamedTuple):
    """One site's inputs and labels. No tuner sees `test`."""

    train: Rows
    valid: Rows
    test: Rows
    classes: int


def load(path: Path | None) -> list[Data]:
    """Each subject of the activity data, or with no file, shares of the digits."""
    X, y, owners = digit_shares(SITES) if path is None else read_people(path, "subject")
    everyone = [_split(X.flatten(1), y, rows) for rows in owners]
    if any(len(labels) == 0 for own in everyone for _, labels in own[:3]):
        raise ArgumentError(f"a subject in {path} has too few rows to cut in three")
    return everyone


def _split(X: Tensor, y: Tensor, rows: Tensor) -> Data:
    """Each class's rows in time: a half to train, and a quarter for each other set.

    Neighbouring windows overlap, so the one at each cut is left out.
    """
    parts = []
    for label in y[rows].unique():
        spell = rows[y[rows] == label]
        half, rest = len(spell) // 2, 3 * len(spell) // 4
        parts.append((spell[:half], spell[half + 1 : rest], spell[rest + 1 :]))
    train, valid, test = (torch.cat(each) for each in zip(*parts, strict=True))
    centre = X[train].mean(0)
    train_rows, valid_rows, test_rows = (
        (X[r] - centre, y[r]) for r in (train, valid, test)
    )
    return Data(train_rows, valid_rows, test_rows, int(y.max()) + 1)


class Result(NamedTuple):
    """A complete training, and the site's epochs up to its end."""

    valid: float
    test: float
    epochs: int


class Trainer:
    """The objective of one tuner in one seed, which draws the subjects too."""

    def __init__(self, everyone: Sequence[Data], seed: int) -> None:
        drawn = keyed.uniform((seed, "subjects"), len(everyone)).argsort()[:SITES]
        self.sites = {str(n): everyone[each] for n, each in enumerate(drawn.tolist())}
        self.seed, self.epochs = seed, dict.fromkeys(self.sites, 0)
        self._results: dict[str, list[Result]] = defaultdict(list)

    def __call__(self, site: str, params: Params) -> Iterator[float]:
        """The validation loss after each epoch."""
        data = self.sites[site]
        torch.manual_seed(SITES * self.seed + int(site))
        model = _network(params, data.train[0].shape[-1], data.classes)
        for epoch in _trained(model, data.train, params):
            self.epochs[site] += 1
            loss = _loss(model, data.valid)
            if epoch == EPOCHS and math.isfinite(loss):
                result = Result(loss, _loss(model, data.test), self.epochs[site])
                self._results[site].append(result)
            yield loss

    def chosen(self, epochs: int) -> list[Result]:
        """Each site's best by validation, among those that so many epochs bought."""
        return [
            min(each for each in self._results[site] if each.epochs <= epochs)
            for site in self.sites
        ]


def _network(params: Params, inputs: int, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for _ in range(params["layers"]):
        width = params["width"]
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(params["dropout"])]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, classes))


def _trained(model: nn.Module, rows: Rows, params: Params) -> Iterator[int]:
    rates = {
        name: params[name]
        for name in ("lr", "weight_decay", "momentum")
        if name in params
    }
    kind = torch.optim.SGD if params["optimizer"] == "sgd" else torch.optim.AdamW
    optimiser, (X, y) = kind(model.parameters(), **rates, fused=True), rows
    for epoch in range(EPOCHS):
        if params["schedule"] == "cosine":
            share = (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
            optimiser.param_groups[0]["lr"] = share * params["lr"]
        model.train()
        for batch in torch.randperm(len(X)).split(params["batch_size"]):
            optimiser.zero_grad()
            cross_entropy(model(X[batch]), y[batch]).backward()
            optimiser.step()
        yield epoch + 1


@torch.no_grad()
def _loss(model: nn.Module, rows: Rows) -> float:
    """The Brier score. A log-loss has no bound, so one row could decide its mean."""
    chances = model.eval()(rows[0]).softmax(-1)
    return (
        (chances - one_hot(rows[1], chances.shape[-1])).square().sum(-1).mean().item()
    )
