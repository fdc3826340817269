"""The simulated sites' storage: all of them in memory, a batch at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fedbotorch.federation.plan import Plan
from fedbotorch.messages import Broadcast, Update
from fedbotorch.site import History, Storage

# A batch is large enough to hide torch's cost for each call, and no tensor of it
# holds many more numbers than _BATCH_NUMBERS.
_MAX_BATCH = 256
_BATCH_NUMBERS = 2**21
# About so many Gram matrices are alive at once, and points screened in a search.
_GRAMS, _SCREENED = 4, 512


@dataclass(frozen=True)
class Batch(Storage):
    """Some sites, and the broadcasts that all sites of the simulation share."""

    members: Sequence[History]
    heard: dict[int, Broadcast]

    def histories(self) -> Sequence[History]:
        return self.members

    def broadcasts(self) -> dict[int, Broadcast]:
        return self.heard

    def add_broadcast(self, broadcast: Broadcast) -> None:
        self.heard[broadcast.round] = broadcast

    def updates(self, round_: int) -> list[Update]:
        return []

    def add_updates(self, updates: Sequence[Update], trials: int) -> None:
        """A simulation asks for each update once, so none is kept."""


def batches(
    plan: Plan, histories: Iterable[History], heard: dict[int, Broadcast]
) -> Iterator[Batch]:
    """Batches of nearly equal size, whose members have equally many trials."""
    by_count = defaultdict(list)
    for history in histories:
        by_count[len(history)].append(history)
    for count, members in by_count.items():
        parts = math.ceil(len(members) / _batch_size(plan, count))
        size = math.ceil(len(members) / parts)
        for start in range(0, len(members), size):
            yield Batch(members[start : start + size], heard)


def _batch_size(plan: Plan, count: int) -> int:
    domain = plan.campaign.domain
    screened = _SCREENED if domain.points is None else len(domain.points)
    length = plan.rounds[0].shape[1] if plan.rounds else 0
    numbers = max(_GRAMS * count**2, count * length, screened * domain.dim)
    return max(1, min(_MAX_BATCH, _BATCH_NUMBERS // numbers))
