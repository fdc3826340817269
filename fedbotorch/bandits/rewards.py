"""The rewards of a simulation: Bernoulli draws, logged rows, or a function's calls."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.bandits.settings import MAX_AGENTS, MAX_ARMS, labels
from fedbotorch.devices import caller_device, on_cpu
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import prefix_errors, read_table
from fedbotorch.privacy.laplace import UNITS, to_units

Names = int | Sequence[str]


@on_cpu
class Rewards:
    """Gives each site rewards in [0, 1] for each arm. Make one with a `from_` method.

    Attributes:
        sites: The sites' names, or their numbers from 0.
        arms: The arms' names, or their numbers from 0.
        means: The true means for regret, `sites x arms` in float64. NaN if unknown.

    Examples:
        >>> rows = [("oslo", "old", 0), ("oslo", "old", 1), ("oslo", "new", 1)]
        >>> rewards = fb.bandits.Rewards.from_rows(rows)
        >>> rewards.arms, rewards.means.tolist()
        (('new', 'old'), [[1.0, 0.5]])
    """

    def __init__(self, sites: Names, arms: Names, means: Any) -> None:
        self.sites = labels("sites", sites, MAX_AGENTS)
        self.arms = labels("arms", arms, MAX_ARMS)
        shape = (len(self.sites), len(self.arms))
        if means is None:
            self.means = torch.full(shape, torch.nan, dtype=torch.float64)
        else:
            self.means = check.tensor("means", _table(means), shape)

    @classmethod
    def from_means(
        cls, means: Any, *, sites: Names | None = None, arms: Names | None = None
    ) -> "Rewards":
        """Draw rewards of 0 or 1 from a `sites x arms` tensor or list of means."""
        rows, columns = _table(means).shape
        sites = rows if sites is None else sites
        return cls(sites, columns if arms is None else arms, means)

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[Any, Any, float]]) -> "Rewards":
        """Draw rewards, with replacement, from logged rows of site, arm and reward.

        Every site needs a row for every arm. Both are named by their text, and sorted:
        whole numbers first, by value.
        """
        cells = defaultdict(list)
        for number, row in enumerate(check.ordered("rows", rows), 1):
            fields = check.ordered(f"row {number}", row)
            if len(fields) != 3:
                check.refuse(f"row {number}", "a site, an arm and a reward", row)
            reward = checked_reward(f"the reward in row {number}", fields[2])
            site, arm = (check.composed(str(field)) for field in fields[:2])
            cells[site, arm].append(reward)
        if not cells:
            raise ArgumentError("there must be at least one row of rewards")
        sites, arms = (sorted({*n}, key=_by_value) for n in zip(*cells, strict=True))
        for site in sites:
            for arm in arms:
                if (site, arm) not in cells:
                    raise ArgumentError(
                        f"site {site!r} has no reward for arm {arm!r}; every site "
                        "needs at least one for every arm"
                        + check.nearest_hint(arm, (a for s, a in cells if s == site))
                    )
        return _Logged(sites, arms, [cells[s, a] for s in sites for a in arms])

    @classmethod
    def from_csv(cls, path: str | os.PathLike[str]) -> "Rewards":
        """Call `from_rows` on a file with the columns site, arm and reward."""
        rows = []
        for row in read_table(path, ("site", "arm", "reward")):
            with row.prefix_errors():
                for column in ("site", "arm"):
                    if not row.cells[column]:
                        raise ArgumentError(f"{column} is empty")
                reward = checked_reward("reward", row.number("reward"))
            rows.append((row.cells["site"], row.cells["arm"], reward))
        with prefix_errors(path):
            return cls.from_rows(rows)

    @classmethod
    def from_function(
        cls,
        function: Callable[[Any, Any], float],
        sites: Names,
        arms: Names,
        *,
        means: Any = None,
    ) -> "Rewards":
        """Get each reward from `function(site, arm)`, which makes one pull.

        Elimination calls it only for the rewards that some decision reads, and not in
        the order of the steps.

        Args:
            sites: The sites' names, or a count, which gives `function` numbers from 0.
            arms: The arms' names, or a count.
            means: The true means, `sites x arms`. Without them regret is NaN.
        """
        if not callable(function):
            check.refuse("function", "callable", function)
        rewards = _Called(sites, arms, means)
        rewards.function = function
        return rewards

    def __repr__(self) -> str:
        return f"<Rewards: {len(self.sites)} sites, {len(self.arms)} arms>"

    def _draw(self, cells: Tensor, uniforms: Tensor, living: np.ndarray) -> Tensor:
        """Return a reward for each of `cells`, which index the flattened `means`.

        The rewards of the sites that are not `living` are never used.
        """
        return self.means.take(cells).gt_(uniforms)

    def _sums(self, cells: np.ndarray, count: int, rng: Generator) -> np.ndarray:
        """Return the sum of `count` new rewards for each of `cells`, in `UNITS`."""
        return rng.binomial(count, self.means.cpu().numpy().take(cells)) * UNITS


class _Logged(Rewards):
    def __init__(self, sites: Names, arms: list[str], cells: list[list[float]]) -> None:
        # Sorted, so that the order of the rows changes no result.
        logs = [np.sort(cell) for cell in cells]
        means = np.reshape([log.mean() for log in logs], (-1, len(arms)))
        super().__init__(sites, arms, means)
        self._values = torch.from_numpy(np.concatenate(logs))
        self._sizes = torch.tensor([len(log) for log in logs])
        self._starts = self._sizes.cumsum(0) - self._sizes
        units = to_units(self._values).long().split(self._sizes.tolist())
        self._histograms = [np.unique(each, return_counts=True) for each in units]

    def _draw(self, cells: Tensor, uniforms: Tensor, living: np.ndarray) -> Tensor:
        offsets = (uniforms * self._sizes.take(cells)).long()
        return self._values.take(self._starts.take(cells) + offsets)

    def _sums(self, cells: np.ndarray, count: int, rng: Generator) -> np.ndarray:
        histograms = (self._histograms[cell] for cell in cells)
        sums = [units @ rng.multinomial(count, n / n.sum()) for units, n in histograms]
        return np.array(sums)


class _Called(Rewards):
    function: Callable[[Any, Any], float]

    def _draw(self, cells: Tensor, uniforms: Tensor, living: np.ndarray) -> Tensor:
        arms = len(self.arms)
        rewards = [self._pull(c) if living[c // arms] else 0 for c in cells.tolist()]
        return uniforms.new_tensor(rewards)

    def _sums(self, cells: np.ndarray, count: int, rng: Generator) -> np.ndarray:
        sums = [sum(round(self._pull(c) * UNITS) for _ in range(count)) for c in cells]
        return np.array(sums)

    def _pull(self, cell: int) -> float:
        site, arm = self.sites[cell // len(self.arms)], self.arms[cell % len(self.arms)]
        name = f"the reward of site {site!r} and arm {arm!r}"
        with caller_device():
            return checked_reward(name, self.function(site, arm))


def checked_reward(name: str, value: Any) -> float:
    """Refuse a reward outside [0, 1], since it would void the privacy guarantee."""
    value = check.unwrap(value)
    reward = float(value) if isinstance(value, bool) else check.finite(name, value)
    if not 0 <= reward <= 1:
        check.refuse(name, "in [0, 1]", value)
    return reward


def _by_value(name: str) -> tuple[bool, int, str]:
    return not name.isdecimal(), len(name) if name.isdecimal() else 0, name


def _table(means: Any) -> Tensor:
    if callable(means):
        raise ArgumentError(
            "a function does not tell how many arms there are; pass "
            "Rewards.from_function(function, sites, arms)"
        )
    try:
        values = means if isinstance(means, Tensor) else np.array(means, dtype=float)
        table = torch.as_tensor(values).detach().double().clone()
    except (TypeError, ValueError, RuntimeError, OverflowError):
        check.refuse("means", "a sites x arms table of numbers", means)
    if table.ndim != 2:
        check.refuse("means", "of shape sites x arms", tuple(table.shape))
    for site, arm in (~((table >= 0) & (table <= 1))).nonzero()[:1].tolist():
        check.refuse(f"means[{site}][{arm}]", "in [0, 1]", table[site, arm].item())
    return table
