"""The seam between a `Site` and its host."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from fedbotorch.messages import Broadcast, Update
from fedbotorch.site.history import History


class Storage(ABC):
    """What a host keeps for a batch of sites. A real site is a batch of one.

    The host does its own locking around each call of a `Site`.
    """

    @abstractmethod
    def histories(self) -> Sequence[History]:
        """Each site's trials. All have equally many finished, and pending."""

    @abstractmethod
    def broadcasts(self) -> Mapping[int, Broadcast]:
        """Those received, by round."""

    @abstractmethod
    def add_broadcast(self, broadcast: Broadcast) -> None:
        """Keep a checked broadcast, of a round that has none yet."""

    @abstractmethod
    def updates(self, round_: int) -> Sequence[Update]:
        """Each site's update for a round, or none if they were not made yet."""

    @abstractmethod
    def add_updates(self, updates: Sequence[Update], trials: int) -> None:
        """Keep each site's update for a round, which sums up so many trials."""
