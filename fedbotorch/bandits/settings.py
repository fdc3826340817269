"""What all agents must agree on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError

MAX_ARMS = 1_000
MAX_HORIZON = 10**9

PRIVATE_UCB = ("fed-ucb", "laplace-ucb", "naive-ucb")
GOSSIPING = ("elimination", "gossip-ucb", *PRIVATE_UCB)
POLICIES = (*GOSSIPING, "local-ucb", "central-ucb")

Labels = tuple[int, ...] | tuple[str, ...]


def labels(name: str, value: Any, most: int) -> Labels:
    """Distinct names, or the numbers from 0 for a count."""
    if isinstance(check.plain(value), int):
        return tuple(range(check.integer(name, value, 1, most)))
    names = [
        check.instance(f"each of {name}", each, str)
        for each in check.ordered(name, value)
    ]
    check.integer(f"the number of {name}", len(names), 1, most)
    doubled, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ArgumentError(f"{name} has {doubled!r} twice")
    return tuple(names)


@dataclass(frozen=True, kw_only=True)
class Settings:
    policy: str
    sites: Sequence[str]
    arms: int
    horizon: int
    epsilon: float | None
    timeout: int
    width: float = 1.0

    def __post_init__(self) -> None:
        check.one_of("policy", self.policy, POLICIES)
        check.settle(
            self,
            horizon=check.integer("horizon", self.horizon, self.arms, MAX_HORIZON),
            timeout=min(check.integer("timeout", self.timeout, 1), MAX_HORIZON),
            width=check.positive("width", self.width),
        )
        if self.policy == "elimination" and self.width != 1:
            check.refuse(
                "width", "1 for 'elimination', to keep its confidence", self.width
            )
        if self.epsilon is None:
            if self.policy in PRIVATE_UCB:
                raise ArgumentError(
                    f"policy {self.policy!r} needs an epsilon; without privacy it is "
                    "'gossip-ucb'"
                )
            return
        check.settle(self, epsilon=check.positive("epsilon", self.epsilon))
        if not 1e-4 <= self.epsilon <= 1e6:
            check.refuse("epsilon", "between 0.0001 and 1,000,000", self.epsilon)
        if self.policy not in ("elimination", *PRIVATE_UCB):
            raise ArgumentError(
                f"policy {self.policy!r} adds no noise, so it takes no epsilon; "
                "'elimination' and 'fed-ucb' are private"
            )

    @property
    def ranks(self) -> np.ndarray:
        """Each site's place by name, which keys its seeded noise."""
        return np.argsort(np.argsort(self.sites))
