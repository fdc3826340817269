"""The DP-FTS-DE paper's experiments in which each person is a site."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedbotorch.bench.problems import training
from fedbotorch.bench.problems.arrays import read_arrays
from fedbotorch.bench.problems.training import Classification, Split
from fedbotorch.errors import ArgumentError
from fedbotorch.space import Float, Int, SearchSpace

_RATES = {"lr": Float(1e-4, 10, log=True), "weight_decay": Float(1e-6, 1, log=True)}


def activity(path: Path) -> Classification:
    """Make the task of a logistic regression on each subject's motion data."""
    X, y, subjects = read_people(path, "subject")
    X = X.flatten(1)
    splits = [training.split_in_time(X, y, rows) for rows in subjects]
    _check(splits, path)
    space = SearchSpace({**_RATES, "batch_size": Int(16, 128, log=True)})
    network = partial(_linear, X.shape[-1], int(y.max()) + 1)
    return Classification(space, splits, network, epochs=4, batch_size=32)


def handwriting(path: Path) -> Classification:
    """Make the task of a small CNN on each writer's digits."""
    X, y, writers = read_people(path, "writer")
    if X.shape[1:] != (28, 28):
        raise ArgumentError(f"X in {path} must be n x 28 x 28, not {tuple(X.shape)}")
    X = ((X - X.mean()) / X.std())[:, None]
    splits = [training.split_in_halves(X, y, rows) for rows in writers]
    _check(splits, path)
    space = SearchSpace({**_RATES, "lr_decay": Float(1e-3, 0.9, log=True)})
    network = partial(_cnn, int(y.max()) + 1)
    return Classification(space, splits, network, epochs=6, batch_size=22)


def read_people(path: Path, person: str) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the inputs, the labels, and each person's rows."""
    X, y, owners = read_arrays(path, "X", "y", person)
    if X.ndim < 2 or not y.shape == owners.shape == X.shape[:1]:
        raise ArgumentError(
            f"{path} must have one 'y' and one {person!r} for each row of X"
        )
    if y.dtype.kind == "f" or y.min() < 0:
        raise ArgumentError(f"y in {path} must hold class numbers from 0")
    ids = torch.tensor(owners.astype(float))
    rows = [(ids == each).nonzero()[:, 0] for each in ids.unique()]
    return torch.tensor(X.astype("float32")), torch.tensor(y.astype(int)), rows


def _check(splits: list[Split], path: Path) -> None:
    if any(len(y) == 0 for split in splits for _, y in split):
        raise ArgumentError(f"a person in {path} has too few rows to split them")


def _linear(inputs: int, classes: int, params: dict[str, Any]) -> nn.Module:
    return nn.Linear(inputs, classes)


def _cnn(classes: int, params: dict[str, Any]) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=3),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, classes),
    )
