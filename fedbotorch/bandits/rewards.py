"""Where a simulation's rewards come from."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.bandits import sources
from fedbotorch.bandits.settings import MAX_ARMS, Labels, labels
from fedbotorch.bandits.topology import MAX_AGENTS
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import naming, read_table

Names = int | Sequence[str]


@on_cpu
@dataclass(frozen=True, eq=False, repr=False)
class Rewards:
    """Each site's rewards for each arm, all in [0, 1]. Make one with a `from_` method.

    Attributes:
        sites: Their names, or their numbers from 0.
        arms: Likewise.
        means: `sites x arms` in float64, against which regret is measured. NaN if they
            are unknown.

    Examples:
        >>> rows = [("oslo", "old", 0), ("oslo", "old", 1), ("oslo", "new", 1)]
        >>> rewards = fb.bandits.Rewards.from_rows(rows)
        >>> rewards.arms, rewards.means.tolist()
        (('new', 'old'), [[1.0, 0.5]])
    """

    sites: Labels
    arms: Labels
    means: Tensor
    _source: sources.Source

    @classmethod
    def from_means(
        cls, means: Any, *, sites: Names | None = None, arms: Names | None = None
    ) -> "Rewards":
        """Rewards of 0 or 1, from a `sites x arms` tensor or nested list of means."""
        table = _table(means)
        site_labels, arm_labels = _labels(
            len(table) if sites is None else sites,
            table.shape[1] if arms is None else arms,
        )
        check.tensor("means", table, (len(site_labels), len(arm_labels)))
        return cls(site_labels, arm_labels, table, sources.Coins(table))

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[Any, Any, float]]) -> "Rewards":
        """Rewards drawn, with replacement, from logged rows of site, arm and reward.

        Every site needs a row for every arm. Both are named by their text, and sorted:
        whole numbers first, by value.
        """
        cells = defaultdict(list)
        for number, row in enumerate(check.ordered("rows", rows), 1):
            fields = check.ordered(f"row {number}", row)
            if len(fields) != 3:
                check.refuse(f"row {number}", "a site, an arm and a reward", row)
            reward = sources.checked_reward(f"the reward in row {number}", fields[2])
            site, arm = (unicodedata.normalize("NFC", str(f)) for f in fields[:2])
            cells[site, arm].append(reward)
        if not cells:
            raise ArgumentError("there must be at least one row of rewards")
        sites, arms = (sorted({*n}, key=_by_value) for n in zip(*cells, strict=True))
        site_labels, arm_labels = _labels(sites, arms)
        for site in sites:
            for arm in arms:
                if (site, arm) not in cells:
                    raise ArgumentError(
                        f"site {site!r} has no reward for arm {arm!r}; every site "
                        "needs at least one for every arm"
                        + check.nearest_hint(arm, (a for s, a in cells if s == site))
                    )
        log = sources.Log([[cells[site, arm] for arm in arms] for site in sites])
        return cls(site_labels, arm_labels, log.means, log)

    @classmethod
    def from_csv(cls, path: str | os.PathLike[str]) -> "Rewards":
        """`from_rows` on a file with the columns site, arm and reward."""
        rows = []
        for row in read_table(path, ("site", "arm", "reward")):
            with row.naming():
                for column in ("site", "arm"):
                    if not row.cells[column]:
                        raise ArgumentError(f"{column} is empty")
                reward = sources.checked_reward("reward", row.number("reward"))
            rows.append((row.cells["site"], row.cells["arm"], reward))
        with naming(path):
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
        """Rewards from `function(site, arm)`, which makes one pull.

        Elimination calls it only for the rewards that some decision reads, and not in
        the order of the steps.

        Args:
            sites: Their names, or a count. `function` then gets numbers from 0.
            arms: Likewise.
            means: The true means, `sites x arms`. Without them regret is NaN.
        """
        if not callable(function):
            check.refuse("function", "callable", function)
        site_labels, arm_labels = _labels(sites, arms)
        shape = (len(site_labels), len(arm_labels))
        table = torch.full(shape, torch.nan, dtype=torch.float64)
        if means is not None:
            table = check.tensor("means", _table(means), shape)
        source = sources.Calls(function, site_labels, arm_labels)
        return cls(site_labels, arm_labels, table, source)

    def __repr__(self) -> str:
        return f"<Rewards: {len(self.sites)} sites, {len(self.arms)} arms>"


def _labels(sites: Names, arms: Names) -> tuple[Labels, Labels]:
    return labels("sites", sites, MAX_AGENTS), labels("arms", arms, MAX_ARMS)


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
