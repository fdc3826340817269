"""Bandit rewards from real data. A pull draws a site's row, with replacement.

So these runs say nothing of any person's privacy, and no medical conclusion follows
from them. The data is not distributed with this project. The help of each command in
`cli/bandit_bench.py` has its source, and the arrays of its `.npz` file.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fedbotorch.bandits import Rewards
from fedbotorch.bench.problems.arrays import read_arrays
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import prefix_errors

# Hidden units (0 is a linear model) and learning rates.
_MODELS = [(0, 0.001), (0, 0.1), (16, 0.003), (16, 0.03), (128, 0.01), (128, 0.3)]


def diabetes(path: Path) -> Rewards:
    """Load ten specialties and the six commonest drugs. A reward is no readmission.

    The stays were not randomised, so no medical conclusion follows.
    """
    drugs, readmitted, specialty = _read(path, "medication", "readmitted", "specialty")
    given = drugs.reshape(len(drugs), -1) > 0
    arms = np.argsort(-given.sum(0), kind="stable")[:6]
    # Specialty 0 is "unknown".
    known, sizes = np.unique(specialty[specialty != 0], return_counts=True)
    sites = known[np.argsort(-sizes, kind="stable")[:10]]
    stays, taken = (given[:, arms] & np.isin(specialty, sites)[:, None]).nonzero()
    return _logged(path, specialty[stays], arms[taken], readmitted[stays] == 0)


def stroke(path: Path) -> Rewards:
    """Load countries with 400 or more patients. A reward is 6-month independence."""
    country, arm, outcome = _read(path, "country", "arm", "independent_6m")
    countries, sizes = np.unique(country, return_counts=True)
    kept = np.isin(country, countries[sizes >= 400]) & (outcome >= 0)
    return _logged(path, country[kept], arm[kept], outcome[kept])


def models(path: Path) -> Rewards:
    """Train six networks as the arms, with the held-out subjects as the sites.

    A reward is one correct prediction.
    """
    inputs, labels, subject, is_test = _read(path, "X", "y", "subject", "uci_test")
    X = torch.tensor(inputs.astype("float32")).view(len(inputs), -1)
    y = torch.tensor(labels).unique(return_inverse=True)[1]
    test, sites = torch.tensor(is_test > 0), subject[is_test > 0]
    if test.all() or not test.any():
        raise ArgumentError(f"'uci_test' in {path} must mark some rows, but not all")
    X, classes, correct = X - X[~test].mean(0), int(y.max()) + 1, []
    for hidden, rate in _MODELS:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network = _trained(X[~test], y[~test], classes, hidden, rate)
        correct.append((network(X[test]).argmax(-1) == y[test]).numpy())
    names = np.repeat([f"{h} hidden, lr {rate}" for h, rate in _MODELS], len(sites))
    return _logged(path, np.tile(sites, len(_MODELS)), names, np.hstack(correct))


def _trained(X: Tensor, y: Tensor, classes: int, hidden: int, rate: float) -> nn.Module:
    layers = [nn.Linear(X.shape[1], hidden), nn.ReLU()] if hidden else []
    network = nn.Sequential(*layers, nn.Linear(hidden or X.shape[1], classes))
    optimiser = torch.optim.SGD(network.parameters(), lr=rate)
    for _ in range(3):
        for rows in torch.randperm(len(X)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
            optimiser.step()
    return network


def _read(path: Path, *names: str) -> list[np.ndarray]:
    first, *others = read_arrays(path, *names)
    if not first.ndim or any(each.shape != first.shape[:1] for each in others):
        raise ArgumentError(f"{path} must have the same number of rows in {names}")
    return [first, *others]


def _logged(path: Path, *columns: np.ndarray) -> Rewards:
    with prefix_errors(path):
        return Rewards.from_rows(zip(*(c.tolist() for c in columns), strict=True))
