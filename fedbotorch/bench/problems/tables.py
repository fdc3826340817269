"""Look-up tables: every site's score for every candidate."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.bench.comparison import Problem
from fedbotorch.bench.problems.arrays import read_arrays
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import prefix_errors
from fedbotorch.space import Choice, Float, SearchSpace
from fedbotorch.space.search_space import Params

Conditions = dict[int, dict[int, list[int]]]


class Table:
    """A look-up table, in which a site's loss is its normalised regret.

    That is (its best score − the score) / (its best score − its mean score).

    Args:
        X: The candidates in the unit cube, `c x d`. Equal settings count once, with the
            mean of their scores.
        Y: Their scores, `sites x c`, or their curves, `sites x c x steps`. Higher is
            better.
        categories: For each column, 0 for a number, or else its count of options.
            Option i of k is stored as (i + 0.5) / k.
        conditions: For some columns, the options of other columns that they need.

    Attributes:
        curves: The regret after each step, `sites x settings x steps`.
    """

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        categories: np.ndarray | int = 0,
        conditions: Conditions | None = None,
    ) -> None:
        counts = np.broadcast_to(categories, X.shape[1]).astype(int).tolist()
        parameters: dict[str, Choice | Float] = {}
        for column, count in enumerate(counts):
            needs = (conditions or {}).get(column, {})
            when = {f"x{parent}": options for parent, options in needs.items()}
            parameters[f"x{column}"] = (
                Choice(range(count), when=when) if count else Float(0, 1, when=when)
            )
        whole, repeats = SearchSpace(parameters), defaultdict(list)
        for number, row in enumerate(X.tolist()):
            pairs = zip(row, counts, strict=True)
            values = (min(int(x * k), k - 1) if k else x for x, k in pairs)
            params = dict(zip(parameters, values, strict=True))
            exist = (item for item in params.items() if whole.exists(item[0], params))
            repeats[tuple(exist)].append(number)
        self.space = SearchSpace(parameters, candidates=list(map(dict, repeats)))
        self._columns = {row: column for column, row in enumerate(repeats)}
        self._steps = Y.shape[-1] if Y.ndim == 3 else None
        Y = np.atleast_3d(Y)
        Y = np.stack([Y[:, numbers].mean(1) for numbers in repeats.values()], 1)
        behind = Y[..., -1:].max(1, keepdims=True) - Y
        mean = behind[..., -1:].mean(1, keepdims=True)
        self.curves = behind / np.where(mean > 0, mean, 1)

    @classmethod
    def load(
        cls, path: Path, *, curves: bool = False, conditions: bool = False
    ) -> Self:
        """Read an .npz table: its final scores or `curves`, and any `conditions`."""
        scores, axes = ("curves", " x steps") if curves else ("Y", "")
        arrays = read_arrays(path, "X", scores, "categories", categories=np.zeros(()))
        X, Y, categories = (array.astype(float) for array in arrays)
        if X.ndim != 2 or Y.ndim != 2 + curves or len(X) != Y.shape[1]:
            raise ArgumentError(
                f"{path} must have X as candidates x parameters and {scores} as sites "
                f"x candidates{axes}, but their shapes are {X.shape} and {Y.shape}"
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
        with prefix_errors(path):
            return cls(X, Y, categories, _conditions_in(path) if conditions else None)

    def misleading(self) -> Self:
        """Return a copy in which early scores say little about the final ones.

        A curve starts as the next site's for another setting, and has become its own
        two thirds of the way.
        """
        table, (_, settings, steps) = copy.copy(self), self.curves.shape
        shuffled = keyed.uniform(("misleading",), settings).argsort().numpy()
        others = np.roll(self.curves, 1, 0)[:, shuffled]
        own = np.minimum(1, 1.5 * np.arange(1, steps + 1) / steps)
        table.curves = own * self.curves + (1 - own) * others
        return table

    def problem(
        self,
        seed: int,
        *,
        trials: int,
        initial: int | None = None,
        sites: int | None = None,
    ) -> Problem:
        """Make a problem of all the sites, or of up to `sites` that the seed draws."""
        rows = list(range(len(self.curves)))
        if sites is not None:
            rows = keyed.uniform((seed, "sites"), len(rows)).argsort()[:sites].tolist()
        return Problem(
            space=self.space,
            objective=partial(self._regret, rows),
            sites=len(rows),
            initial=initial,
            trials=trials,
            steps=self._steps,
            curve=partial(self._curve, rows),
        )

    def _curve(self, rows: list[int], site: str, params: Params) -> Iterator[float]:
        column = self._columns[tuple(params.items())]
        yield from self.curves[rows[int(site)], column].tolist()

    def _regret(self, rows: list[int], site: str, params: Params) -> float:
        return list(self._curve(rows, site, params))[-1]


def _conditions_in(path: Path) -> Conditions:
    """Read the file's `conditions`, which are JSON and refer to its `names`."""
    with np.load(path) as arrays:
        if "conditions" not in arrays:
            return {}
        try:
            column = arrays["names"].tolist().index
            return {
                column(child): {column(parent): each for parent, each in needs.items()}
                for child, needs in json.loads(str(arrays["conditions"])).items()
            }
        except (KeyError, ValueError, AttributeError) as error:
            raise ArgumentError(
                f"its conditions do not fit its names: {error}"
            ) from error


def load_tables(folder: Path) -> dict[str, Table]:
    """Read every .npz file in `folder`, or the one file that it names."""
    paths = [folder] if folder.is_file() else sorted(folder.glob("*.npz"))
    if not paths:
        raise ArgumentError(f"{folder} is not a folder with .npz tables in it")
    return {path.stem: Table.load(path) for path in paths}
