"""What a site's trials have cost, and which rounds that has reached. No torch."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from fedbotorch.trial import Goal
from fedbotorch.tuner.rows import Record


class Spending(NamedTuple):
    """Costs are in steps.

    Attributes:
        paid: For its own trials that are over, abandoned ones included.
        left: In the budget. A pending trial holds back a full training's.
        remaining: The full trainings that it can still start.
    """

    goal: Goal
    paid: int
    left: int
    remaining: int

    @classmethod
    def of(cls, goal: Goal, budget: int, records: Iterable[Record]) -> Self:
        paid = held = count = 0
        for each in records:
            count += each.state != "abandoned"
            if each.state == "pending":
                held += goal.full
            elif not each.imported:
                paid += goal.cost(each.paid)
        left = budget * goal.full - paid - held
        return cls(goal, paid, left, goal.trainings_in(left, count))

    def due(self, schedule: Sequence[float], done: Collection[int]) -> list[int]:
        """The rounds that it has reached, but for those that are `done`."""
        reached = (
            n
            for n, cost in enumerate(schedule)
            if self.paid >= self.goal.steps_in(cost)
        )
        return [number for number in reached if number not in done]
