"""With early stopping, the way between a cost and the trials that it is assumed to buy.

How many trials a site has really run depends on its data, so no one else knows.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedbotorch.methods.base import Method

# A stopped trial is cheap, so the initial design is this much larger.
MORE_INITIAL = 3
# The cost of an initial trial that can be stopped, and the later trials in a training.
_INITIAL_COST, _LATER_TRIALS = 0.2, 2.5


@dataclass(frozen=True)
class Pace:
    """Costs are in full trainings.

    Attributes:
        starts: The number of starts, which run in full as the first trial does.
    """

    initial: int
    starts: int

    @property
    def _initial_cost(self) -> float:
        whole = min(max(self.starts, 1), self.initial)
        return whole + _INITIAL_COST * (self.initial - whole)

    def schedule(self, method: Method, trials: int) -> list[float]:
        """The method's, with a training's cost for each trial past the initial ones."""
        first = self._initial_cost
        # A site goes on while it can pay for a full training, so all reach trials - 1.
        counts = method.schedule(
            self.initial, self.initial + math.floor(trials - first)
        )
        costs = (round(first + count - self.initial, 2) for count in counts)
        return [cost for cost in costs if 0 < cost <= trials - 1]

    def counts(self, schedule: Sequence[float]) -> tuple[int, ...]:
        """The trials to assume before each round, each more than the last."""
        past = (_LATER_TRIALS * (cost - self._initial_cost) for cost in schedule)
        counts = (max(2, round(self.initial + each)) for each in past)
        return tuple(itertools.accumulate(counts, lambda last, n: max(last + 1, n)))
