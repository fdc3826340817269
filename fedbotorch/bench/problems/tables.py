"""Look-up tables: every site's score for every candidate."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.bench.comparison import Problem
from fedbotorch.bench.problems.arrays import read_arrays
from fedbotorch.errors import ArgumentError
from fedbotorch.space import Float, SearchSpace


class Table:
    """A site's loss is its regret: (its best − the score) / (its best − its mean).

    Args:
        X: The candidates in the unit cube, `c x d`.
        Y: Their scores, `sites x c`. Higher is better.
    """

    def __init__(self, X: np.ndarray, Y: np.ndarray) -> None:
        rows = X.tolist()
        names = [f"x{column}" for column in range(X.shape[1])]
        self.space = SearchSpace(
            dict.fromkeys(names, Float(0, 1)),
            candidates=[dict(zip(names, row, strict=True)) for row in rows],
        )
        self._columns = {tuple(row): column for column, row in enumerate(rows)}
        behind = Y.max(1, keepdims=True) - Y
        mean = behind.mean(1, keepdims=True)
        self.regrets = behind / np.where(mean > 0, mean, 1)

    @classmethod
    def load(cls, path: Path) -> Self:
        X, Y = (array.astype(float) for array in read_arrays(path, "X", "Y"))
        if X.ndim != 2 or Y.ndim != 2 or len(X) != Y.shape[1]:
            raise ArgumentError(
                f"{path} must have X as candidates x parameters and Y as sites x "
                f"candidates, but their shapes are {X.shape} and {Y.shape}"
            )
        if X.min() < 0 or X.max() > 1:
            raise ArgumentError(f"X in {path} must lie in the unit cube")
        if len(np.unique(X, axis=0)) < len(X):
            raise ArgumentError(f"X in {path} lists a candidate twice")
        return cls(X, Y)

    def problem(
        self, seed: int, *, initial: int, trials: int, sites: int | None = None
    ) -> Problem:
        """With `sites`, each seed draws that many of the table's sites."""
        rows = list(range(len(self.regrets)))
        if sites is not None:
            check.integer("--sites", sites, 1, len(rows))
            rows = keyed.uniform((seed, "sites"), len(rows)).argsort()[:sites].tolist()
        return Problem(
            space=self.space,
            objective=partial(self._regret, rows),
            sites=len(rows),
            initial=initial,
            trials=trials,
        )

    def _regret(self, rows: list[int], site: str, params: dict[str, Any]) -> float:
        return self.regrets[rows[int(site)], self._columns[tuple(params.values())]]


def load_tables(folder: Path) -> dict[str, Table]:
    """Every .npz file in `folder`, or the one file that it names."""
    paths = [folder] if folder.is_file() else sorted(folder.glob("*.npz"))
    if not paths:
        raise ArgumentError(f"{folder} is not a folder with .npz tables in it")
    return {path.stem: Table.load(path) for path in paths}
