"""The campaign benchmark's objective, which trains a torch network at each site."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from fedbotorch import keyed
from fedbotorch.bench.problems.digits import digit_shares
from fedbotorch.bench.problems.people import checked_splits, read_people
from fedbotorch.bench.problems.training import Split, split_in_time, train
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
# These are torch's defaults for AdamW, on a small MLP.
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


def load(path: Path | None) -> list[Split]:
    """Read the subjects of the activity data, or with no file, shares of the digits.

    Half of a subject's rows train, a quarter validate, and no tuner sees the rest.
    """
    X, y, owners = digit_shares(SITES) if path is None else read_people(path, "subject")
    splits = [split_in_time(X.flatten(1), y, rows, 0.5, 0.75) for rows in owners]
    return checked_splits(splits, path)


class Result(NamedTuple):
    """A complete training's losses, and the epochs that its site had spent by then."""

    valid: float
    test: float
    epochs: int


class Trainer:
    """The objective for one run. It draws the sites, and records what each trains."""

    def __init__(self, people: Sequence[Split], seed: int) -> None:
        drawn = keyed.uniform((seed, "subjects"), len(people)).argsort()[:SITES]
        self.sites = {str(n): people[each] for n, each in enumerate(drawn.tolist())}
        self.seed, self.epochs = seed, dict.fromkeys(self.sites, 0)
        self._classes = 1 + max(int(y.max()) for split in people for _, y in split)
        self._results: dict[str, list[Result]] = defaultdict(list)

    def __call__(self, site: str, params: Params) -> Iterator[float]:
        """Yield the validation loss after each epoch."""
        (X, y), valid, test = self.sites[site]
        torch.manual_seed(SITES * self.seed + int(site))
        model = _network(params, X.shape[-1], self._classes)
        for epoch in train(model, X, y, params, EPOCHS, fused=True):
            self.epochs[site] += 1
            loss = _brier_score(model, *valid)
            if epoch == EPOCHS and math.isfinite(loss):
                result = Result(loss, _brier_score(model, *test), self.epochs[site])
                self._results[site].append(result)
            yield loss

    def chosen(self, epochs: int) -> list[Result]:
        """Return each site's best result by validation, within its first `epochs`."""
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


@torch.no_grad()
def _brier_score(model: nn.Module, X: Tensor, y: Tensor) -> float:
    """Return the Brier score. It is bounded, so one row cannot decide the mean."""
    chances = model.eval()(X).softmax(-1)
    return (chances - one_hot(y, chances.shape[-1])).square().sum(-1).mean().item()
