"""Elimination's order of pulls, one at a time and in closed form."""

from typing import NamedTuple

import numpy as np

# More pulls than any horizon has.
NEVER = 2**40


class PullOrder(NamedTuple):
    """Of the arms below their caps, pull the first with the fewest pulls.

    Attributes:
        pulls: `arms`, so far.
        caps: `arms`. At least one is `NEVER`.
    """

    pulls: np.ndarray
    caps: np.ndarray

    def next_arm(self) -> int:
        return int(np.where(self.pulls < self.caps, self.pulls, NEVER).argmin())

    def after(self, steps: np.ndarray) -> np.ndarray:
        """The pulls after each of `steps` more steps, `len(steps) x arms`."""
        # Arms with the fewest pulls take turns, so they rise level by level. The set of
        # rising arms changes only at a corner: a level that is an arm's pulls or cap.
        corners = np.sort(np.concatenate(self))
        filled, rising = self._at(corners)
        spent = (filled - self.pulls).sum(-1)
        last = np.searchsorted(spent, steps, side="right") - 1
        rising = rising[last]
        rounds, rest = np.divmod(steps - spent[last], rising.sum(-1))
        extra = rising.cumsum(-1) <= rest[:, None]
        return filled[last] + rising * (rounds[:, None] + extra)

    def steps_to(self, counts: np.ndarray) -> np.ndarray:
        """Steps until each arm has each count of pulls, or `NEVER`: `counts x arms`."""
        filled, rising = self._at(counts - 1)
        spent = (filled - self.pulls).sum(-1, keepdims=True)
        return np.where(rising, spent + rising.cumsum(-1), NEVER)

    def _at(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each level, the pulls with all arms raised to it, and which rise next."""
        levels = levels[:, None]
        filled = np.maximum(np.minimum(levels, self.caps), self.pulls)
        return filled, (self.pulls <= levels) & (levels < self.caps)
