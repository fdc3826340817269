"""Make tables for `fedbotorch bench tables`, from no download.

python benchmarks/make_tables.py FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.stats import qmc
from sklearn.ensemble import ExtraTreesClassifier

from fedbotorch.bench.problems.digits import digits
from fedbotorch.bench.problems.training import Split

Table = tuple[np.ndarray, np.ndarray]


def mlp() -> Table:
    """The demo's MLP, really trained at 20 sites."""
    task = digits(20)
    settings = task.space.decode(_candidates(256, task.space.dim))
    losses = [[task(str(site), params) for params in settings] for site in range(20)]
    # A table holds numbers, so a run that diverged gets a very high loss.
    Y = -np.nan_to_num(losses, nan=10, posinf=10).clip(max=10)
    return task.space.encode(settings).numpy(), Y


def forest() -> Table:
    """Randomised trees at 10 sites. Accuracy on few rows is noisy and full of ties."""

    def accuracy(split: Split, x: np.ndarray) -> float:
        train, valid = split
        model = ExtraTreesClassifier(
            n_estimators=round(12 ** x[0]),
            max_depth=round(16 ** x[1]),
            max_features=round(64 ** x[2]),
            min_samples_leaf=round(30 ** x[3]),
            random_state=int(1e6 * x[0]),
        )
        return model.fit(*train).score(*valid)

    X = _candidates(256, 4)
    return X, np.array([[accuracy(split, x) for x in X] for split in digits(10).splits])


def wide() -> Table:
    """16 parameters of falling importance, at 40 sites with scattered optima."""
    rng, X = np.random.default_rng(1), _candidates(1024, 16)
    optima = rng.uniform(0.1, 0.9, 16) + 0.1 * rng.normal(size=(40, 1, 16))
    importance = rng.permutation(0.6 ** np.arange(16))
    return X, np.exp(-8 * np.square(X - optima) @ importance)


def crowd() -> Table:
    """300 sites in 5-D: 60% of a GP sample's variance is shared, and 10% is noise."""
    rng, X = np.random.default_rng(2), _candidates(512, 5)
    scaled = X / [0.25, 0.4, 0.6, 1, 2]
    gram = np.exp(-np.square(scaled[:, None] - scaled).sum(-1) / 2) + 1e-6 * np.eye(512)
    shared, *own = rng.normal(size=(301, 512)) @ np.linalg.cholesky(gram).T
    noise = rng.normal(size=(300, 512))
    return X, 0.6**0.5 * shared + 0.3**0.5 * np.array(own) + 0.1**0.5 * noise


def kernel() -> Table:
    """Kernel ridge classifiers after PCA, at 24 sites."""

    def score(split: Split, x: np.ndarray) -> float:
        train, valid = (np.asarray(X, float) for X, _ in split)
        train_y, valid_y = (np.eye(10)[y] for _, y in split)
        centre = train.mean(0)
        _, spread, axes = np.linalg.svd(train - centre, full_matrices=False)
        kept = round(2 * 10 ** x[0])
        projection = axes[:kept].T / (spread[:kept] / spread[0]) ** x[1]
        train, valid = (train - centre) @ projection, (valid - centre) @ projection

        def gram(X: np.ndarray) -> np.ndarray:
            return np.exp(-((cdist(X, train) * 10 ** (3 * x[2] - 2.5)) ** (1 + x[3])))

        ridge = 10 ** (7 * x[4] - 6) * np.eye(len(train))
        weights = np.linalg.solve(gram(train) + ridge, train_y)
        return -np.square(gram(valid) @ weights - valid_y).mean()

    X = _candidates(512, 5)
    return X, np.array([[score(split, x) for x in X] for split in digits(24).splits])


def corner() -> Table:
    """30 sites whose ranges were badly chosen: all 6 optima lie at a bound."""
    rng, X = np.random.default_rng(3), _candidates(1024, 6)
    importance = rng.lognormal(sigma=0.7, size=(30, 1, 6)) * 0.8 ** np.arange(6)
    return X, -(importance * np.abs(X - [0, 1, 1, 0, 1, 0]) ** 1.5).sum(-1)


def _candidates(count: int, dim: int) -> np.ndarray:
    return qmc.Sobol(dim, seed=0).random(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for make in (wide, crowd, mlp, forest, kernel, corner):
        X, Y = make()
        np.savez_compressed(folder / make.__name__, X=X, Y=Y)
        print(f"{make.__name__}: {len(Y)} sites, {len(X)} candidates in {X.shape[1]}-D")


if __name__ == "__main__":
    main()
