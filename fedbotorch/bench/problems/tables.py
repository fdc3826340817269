"""Look-up tables: every site's score for every candidate."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.bench.comparison import Problem
from fedbotorch.bench.problems.arrays import read_arrays
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import naming
from fedbotorch.space import Choice, Float, SearchSpace


class Table:
    """A site's loss is its regret: (its best − the score) / (its best − its mean).

    Args:
        X: The candidates in the unit cube, `c x d`. Equal rows count once, with the
            mean of their scores.
        Y: Their scores, `sites x c`. Higher is better.
        categories: For each column, 0 for a number, or else its count of options.
            Option i of k is stored as (i + 0.5) / k.
    """

    def __init__(
        self, X: np.ndarray, Y: np.ndarray, categories: np.ndarray | int = 0
    ) -> None:
        counts = np.broadcast_to(categories, X.shape[1]).astype(int).tolist()
        parameters = {
            f"x{column}": Choice(list(range(count))) if count else Float(0, 1)
            for column, count in enumerate(counts)
        }
        repeats = defaultdict(list)
        for number, row in enumerate(X.tolist()):
            pairs = zip(row, counts, strict=True)
            values = tuple(min(int(x * k), k - 1) if k else x for x, k in pairs)
            repeats[values].append(number)
        self.space = SearchSpace(
            parameters,
            candidates=[dict(zip(parameters, row, strict=True)) for row in repeats],
        )
        self._columns = {row: column for column, row in enumerate(repeats)}
        Y = np.stack([Y[:, numbers].mean(1) for numbers in repeats.values()], 1)
        behind = Y.max(1, keepdims=True) - Y
        mean = behind.mean(1, keepdims=True)
        self.regrets = behind / np.where(mean > 0, mean, 1)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = read_arrays(path, "X", "Y", "categories", categories=np.zeros(()))
        X, Y, categories = (array.astype(float) for array in arrays)
        if X.ndim != 2 or Y.ndim != 2 or len(X) != Y.shape[1]:
            raise ArgumentError(
                f"{path} must have X as candidates x parameters and Y as sites x "
                f"candidates, but their shapes are {X.shape} and {Y.shape}"
            )
        if X.min() < 0 or X.max() > 1:
            raise ArgumentError(f"X in {path} must lie in the unit cube")
        is_count = (categories >= 0) & (categories <= check.MAX_COLUMNS)
        is_count &= categories == categories.round()
        if categories.shape not in ((), X.shape[1:]) or not is_count.all():
            raise ArgumentError(
                f"categories in {path} must have, for each of X's {X.shape[1]} "
                f"columns, 0 or a count of up to {check.MAX_COLUMNS} options"
            )
        with naming(path):
            return cls(X, Y, categories)

    def problem(
        self,
        seed: int,
        *,
        trials: int,
        initial: int | None = None,
        sites: int | None = None,
    ) -> Problem:
        """With `sites`, each seed draws that many, or all if the table has fewer."""
        rows = list(range(len(self.regrets)))
        if sites is not None:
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
