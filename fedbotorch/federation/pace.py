"""With early stopping, the way between a cost and the trials that it is assumed to buy.

How many trials a site has really run depends on its data, so no one else knows.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedbotorch.methods.base import Method
from fedbotorch.trial.goal import screening_cost

# At most so many settings are screened by default, for about one training's cost.
_SCREENED = 8
# The later trials that a training's cost is assumed to buy.
_LATER_TRIALS = 2.0


def screened_by_default(steps: int | None) -> int:
    cost = screening_cost(steps)
    return min(_SCREENED, math.floor(1 / cost)) if cost < 1 else 0


@dataclass(frozen=True)
class Pace:
    """Costs are in full trainings.

    Attributes:
        starts: How many of the initial trials are starts, which run in full.
    """

    steps: int
    initial: int
    starts: int

    @property
    def _initial_cost(self) -> float:
        whole = min(self.starts, self.initial)
        return whole + screening_cost(self.steps) * (self.initial - whole)

    def schedule(self, method: Method, trials: int) -> list[float]:
        """The method's, from counts of trials to costs."""
        first = self._initial_cost
        # A site goes on while it can pay for a full training, so all reach trials - 1.
        later = math.floor((trials - 1 - first) * _LATER_TRIALS)
        counts = method.schedule(self.initial, self.initial + max(later + 1, 0))
        if method.has_prior and screening_cost(self.steps) < 1:
            # A screened design is large, so one release with less noise teaches more.
            counts = counts[len(counts) // 2 :][:1]
        costs = (first + (count - self.initial) / _LATER_TRIALS for count in counts)
        # Rounding up would ask for one more trial.
        rounded = (math.floor(100 * cost + 1e-6) / 100 for cost in costs)
        return [cost for cost in rounded if 0 < cost <= trials - 1]

    def counts(self, schedule: Sequence[float]) -> tuple[int, ...]:
        """The trials to assume before each round, each more than the last."""
        counts = (max(2, round(self._bought(cost))) for cost in schedule)
        return tuple(itertools.accumulate(counts, lambda last, n: max(last + 1, n)))

    def _bought(self, cost: float) -> float:
        if cost < (first := self._initial_cost):
            return self.initial * cost / first
        return self.initial + _LATER_TRIALS * (cost - first)
