"""When a federation's rounds are due."""

import itertools
import math
from collections.abc import Sequence

from fedbotorch import checks as check
from fedbotorch.schedulers.halving import screening_cost
from fedbotorch.sharing import Ballots, Sharing

# At most this many settings are screened by default, for about one training's cost.
# Screening for twice that cost gains on the tables, but not on real training.
_MAX_SCREENED = 8
# With early stopping, one training's cost is assumed to pay for this many later trials.
_TRIALS_PER_TRAINING = 2.0


class RoundSchedule:
    """Checks a federation's `initial` and `schedule`, or takes the method's defaults.

    With early stopping, a schedule counts full trainings. How many trials a site has
    run for that cost depends on its data, so everyone assumes one public figure.

    Args:
        starts: How many of the initial trials are starts, which always run in full.

    Attributes:
        initial: The number of initial trials.
        costs: What a site should have spent before each round, in full trainings.
    """

    def __init__(
        self,
        method: Sharing,
        trials: int,
        steps: int | None,
        starts: int,
        initial: int | None,
        costs: Sequence[float] | None,
    ) -> None:
        self._trials, self._steps = trials, steps
        self._screening = screening_cost(steps or 1)
        if initial is None:
            initial = self._default_initial(method, starts)
        self.initial = check.integer("initial", initial, 1, check.MAX_TRIALS)
        # Stopped trials cost less than one training each, so more of them fit.
        if self.initial > trials and not steps:
            check.refuse("initial", f"at most trials ({trials})", self.initial)
        whole = min(starts, self.initial)
        self._initial_cost = whole + self._screening * (self.initial - whole)
        if costs is None:
            costs = self._default_costs(method)
        costs = list(map(self._checked_cost, check.ordered("schedule", costs)))
        if any(a >= b for a, b in itertools.pairwise(costs)):
            check.refuse("schedule", "strictly increasing", costs)
        self.costs = tuple(costs) if method.defines("summarise") else ()

    def trial_counts(self) -> tuple[int, ...]:
        """Return the trials that a site is assumed to have run before each round."""
        if not self._steps:
            return tuple(map(int, self.costs))
        counts = (max(2, round(self._trials_for(cost))) for cost in self.costs)
        return tuple(itertools.accumulate(counts, lambda last, n: max(last + 1, n)))

    def _trials_for(self, cost: float) -> float:
        if cost < (first := self._initial_cost):
            return self.initial * cost / first
        return self.initial + _TRIALS_PER_TRAINING * (cost - first)

    def _default_initial(self, method: Sharing, starts: int) -> int:
        usual = method.initial_trials(starts)
        if self._screening == 1:
            return min(usual, self._trials)
        return max(usual, starts + min(_MAX_SCREENED, math.floor(1 / self._screening)))

    def _default_costs(self, method: Sharing) -> Sequence[float]:
        if not self._steps:
            return method.schedule(self.initial, self._trials)
        # A site goes on while it can pay for a full training, so all reach trials - 1.
        first, last = self._initial_cost, self._trials - 1
        later = math.floor((last - first) * _TRIALS_PER_TRAINING)
        counts = method.schedule(self.initial, self.initial + max(later + 1, 0))
        if method.defines("prior") and self._screening < 1:
            # A screened design is large, so one release with less noise teaches more.
            counts = counts[len(counts) // 2 :][:1]
        costs = (first + (n - self.initial) / _TRIALS_PER_TRAINING for n in counts)
        # Rounding up would ask for one more trial.
        rounded = (math.floor(100 * cost + 1e-6) / 100 for cost in costs)
        if isinstance(method, Ballots):
            # However short the campaign, a site can vote on what it has.
            rounded = (min(cost, last) for cost in rounded)
        return [cost for cost in rounded if 0 < cost <= last]

    def _checked_cost(self, cost: float) -> float:
        name = "each entry of schedule"
        if not self._steps:
            return check.integer(name, cost, 1, self._trials)
        if check.positive(name, cost) > (last := self._trials - 1):
            check.refuse(name, f"at most {last}, which every site reaches", cost)
        # 2 and 2.0 must give the same fingerprint.
        return int(cost) if cost == int(cost) else float(cost)
