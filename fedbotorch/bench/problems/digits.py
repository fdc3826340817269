"""Sites with uneven shares of scikit-learn's digits tune an MLP, in Flower's demo."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from fedbotorch import keyed
from fedbotorch.bench.problems.training import Classification, split_in_halves
from fedbotorch.space import Choice, Float, Int, SearchSpace

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}
_MIN_ROWS = 16


def digits(sites: int) -> Classification:
    X, y, shares = _shares(sites)
    space = SearchSpace(
        {
            "lr": Float(1e-4, 10, log=True),
            "weight_decay": Float(1e-5, 1, log=True),
            "momentum": Float(0, 0.95),
            "width": Int(4, 128, log=True),
            "activation": Choice(list(_ACTIVATIONS)),
        }
    )
    splits = [split_in_halves(X, y, rows) for rows in shares]
    return Classification(space, splits, _mlp, epochs=12, batch_size=128)


def _shares(sites: int) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the images, the labels, and each site's rows.

    Sites differ in their number of rows, and in which digits they mostly see.
    """
    images, labels = load_digits(return_X_y=True)
    X, y = torch.tensor(images / 8 - 1, dtype=torch.float32), torch.tensor(labels)
    weights = (0.6 * keyed.normal(("digits", "sizes"), sites)).softmax(0)
    sizes = _MIN_ROWS + (weights * (len(y) - _MIN_ROWS * sites)).long()
    sizes[0] += len(y) - sizes.sum()
    drifted = (y + 1.5 * keyed.normal(("digits", "drift"), len(y))) % 10
    return X, y, list(drifted.argsort().split(sizes.tolist()))


def _mlp(params: dict[str, Any]) -> nn.Module:
    width, activation = params["width"], _ACTIVATIONS[params["activation"]]
    return nn.Sequential(nn.Linear(64, width), activation(), nn.Linear(width, 10))
