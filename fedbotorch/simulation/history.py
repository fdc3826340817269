"""The trials of every simulated site, as records and as batches for a method."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from fedbotorch.federation import Federation
from fedbotorch.methods.sites import Sites
from fedbotorch.trial import Trial

# A batch is large enough to hide torch's cost for each call, and no tensor of it
# holds many more numbers than _BATCH_NUMBERS. Several Gram matrices are alive at once.
_MAX_BATCH = 256
_BATCH_NUMBERS = 2**21


class History:
    """Sites go by their number on the roster."""

    def __init__(self, federation: Federation, capacity: int) -> None:
        self._federation = federation
        self.names = federation._roster
        self.trials: list[list[Trial]] = [[] for _ in self.names]
        self._caches: list[dict[str, Any]] = [{} for _ in self.names]
        size = (len(self.names), capacity)
        self._X = torch.empty(*size, federation.space.dim, dtype=torch.float64)
        self._Y = torch.empty(size, dtype=torch.float64)

    def record(self, site: int, x: Tensor, trial: Trial) -> None:
        self._X[site, trial.id] = x
        score = torch.nan if trial.value is None else trial.value
        self._Y[site, trial.id] = self._federation._sign * score
        self.trials[site].append(trial)

    def by_name(self) -> dict[str, list[Trial]]:
        """The trials, in the order in which the federation lists its sites."""
        trials = dict(zip(self.names, self.trials, strict=True))
        return {site: trials[site] for site in self._federation.sites}

    def batches(self, sites: Iterable[int]) -> Iterator[Sites]:
        """Group `sites` into batches whose members have equally many trials."""
        by_count = defaultdict(list)
        for site in sites:
            by_count[len(self.trials[site])].append(site)
        for count, members in by_count.items():
            parts = -(-len(members) // self._batch_size(count))
            for numbers in torch.tensor(members).tensor_split(parts):
                yield Sites(
                    campaign=self._federation._campaign,
                    names=[self.names[site] for site in numbers.tolist()],
                    numbers=numbers,
                    X=self._X[numbers, :count],
                    Y=self._Y[numbers, :count],
                    caches=[self._caches[site] for site in numbers.tolist()],
                )

    def _batch_size(self, count: int) -> int:
        domain = self._federation._campaign.domain
        listed = 512 if domain.points is None else len(domain.points)
        _, length = self._federation._broadcast_shape
        numbers = max(4 * count**2, count * length, listed * domain.dim)
        return max(1, min(_MAX_BATCH, _BATCH_NUMBERS // numbers))
