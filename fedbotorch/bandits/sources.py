"""The three ways in which a simulation draws rewards."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.bandits.settings import Labels
from fedbotorch.devices import hosts_device
from fedbotorch.privacy.laplace import UNITS, to_units

# From each agent's arm and a draw from [0, 1) to its reward, all `runs·sites`.
Sampler = Callable[[Tensor, Tensor], Tensor]


def checked_reward(name: str, value: Any) -> float:
    """A reward outside [0, 1] would void the privacy, so none is clipped or let by."""
    value = check.plain(value)
    reward = float(value) if isinstance(value, bool) else check.finite(name, value)
    if not 0 <= reward <= 1:
        check.refuse(name, "in [0, 1]", value)
    return reward


class Source(Protocol):
    def sampler(self, living: np.ndarray, runs: int) -> Sampler:
        """Draws one step's rewards. Those of sites that are not living are unused."""

    def sums(
        self, sites: np.ndarray, arm: int, count: int, generator: np.random.Generator
    ) -> np.ndarray:
        """For each of `sites`, the sum in units of `count` new rewards."""


class Coins:
    def __init__(self, means: Tensor) -> None:
        self._means = means
        self._on_host = means.cpu().numpy()

    def sampler(self, living: np.ndarray, runs: int) -> Sampler:
        rows = _rows(self._means, runs)
        return lambda arms, luck: self._means.take(rows + arms).gt_(luck)

    def sums(
        self, sites: np.ndarray, arm: int, count: int, generator: np.random.Generator
    ) -> np.ndarray:
        return generator.binomial(count, self._on_host[sites, arm]) * UNITS


class Log:
    """Draws with replacement from `cells[site][arm]`, none of which is empty."""

    def __init__(self, cells: Sequence[Sequence[Sequence[float]]]) -> None:
        # Sorted, so that the order of the rows changes no result.
        flat = [np.sort(cell) for row in cells for cell in row]
        self._values = torch.from_numpy(np.concatenate(flat))
        self._sizes = torch.tensor([len(cell) for cell in flat]).view(len(cells), -1)
        self._starts = self._sizes.flatten().cumsum(0) - self._sizes.flatten()
        self._tallies = [
            np.unique(to_units(torch.from_numpy(cell)).long(), return_counts=True)
            for cell in flat
        ]
        self.means = torch.tensor([cell.mean() for cell in flat]).view_as(self._sizes)

    def sampler(self, living: np.ndarray, runs: int) -> Sampler:
        rows = _rows(self._sizes, runs)

        def draw(arms: Tensor, luck: Tensor) -> Tensor:
            cells = rows + arms
            places = (luck * self._sizes.take(cells)).long()
            return self._values.take(self._starts.take(cells) + places)

        return draw

    def sums(
        self, sites: np.ndarray, arm: int, count: int, generator: np.random.Generator
    ) -> np.ndarray:
        tallies = (self._tallies[cell] for cell in sites * self._sizes.shape[1] + arm)
        return np.array(
            [units @ generator.multinomial(count, n / n.sum()) for units, n in tallies]
        )


class Calls:
    def __init__(
        self, function: Callable[[Any, Any], Any], sites: Labels, arms: Labels
    ) -> None:
        self._function, self._sites, self._arms = function, sites, arms

    def sampler(self, living: np.ndarray, runs: int) -> Sampler:
        sites = list(enumerate(living.tolist())) * runs

        def draw(arms: Tensor, luck: Tensor) -> Tensor:
            pulls = zip(sites, arms.tolist(), strict=True)
            return luck.new_tensor(
                [self._call(site, arm) if lives else 0 for (site, lives), arm in pulls]
            )

        return draw

    def sums(
        self, sites: np.ndarray, arm: int, count: int, generator: np.random.Generator
    ) -> np.ndarray:
        return np.array(
            [
                sum(round(self._call(site, arm) * UNITS) for _ in range(count))
                for site in sites
            ]
        )

    def _call(self, site: int, arm: int) -> float:
        pull = self._sites[site], self._arms[arm]
        name = "the reward of site {!r} and arm {!r}".format(*pull)
        with hosts_device():
            return checked_reward(name, self._function(*pull))


def _rows(table: Tensor, runs: int) -> Tensor:
    """Where each agent's row starts in a flat `sites x arms` table."""
    sites, arms = table.shape
    return (torch.arange(sites, device=table.device) * arms).repeat(runs)
