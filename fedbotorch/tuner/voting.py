"""A site's part in a federation with ballots: its own vote, and the others' votes."""

from collections.abc import Callable

from fedbotorch.messages import Ballot, Broadcast, Update
from fedbotorch.site import SiteEngine
from fedbotorch.site.outbox import Outbox
from fedbotorch.tuner.mailbox import Mailbox
from fedbotorch.tuner.storage import SQLiteStorage


class Voting:
    """Decides when a site's ballot is due. Each call is a transaction of its own."""

    def __init__(
        self,
        engine: SiteEngine,
        storage: SQLiteStorage,
        mailbox: Mailbox,
        outbox: Outbox,
    ) -> None:
        self._engine, self._storage = engine, storage
        self._mailbox, self._outbox = mailbox, outbox

    def ballot(self, may_draw: bool = False) -> Ballot | None:
        """Return the site's ballot or None, after drawing one that is due if it may."""
        with self._storage.writing() as db:
            if may_draw and self._is_due():
                return self._outbox.vote(db, self._heard(), self._draw)
            return self._outbox.ballot(db, self._heard())

    def vote(self, draw: Callable[[], Update]) -> Ballot:
        """Return the site's ballot. If it has none, that is `draw()`."""
        with self._storage.writing() as db:
            return self._outbox.vote(db, self._heard(), draw)

    def is_due(self) -> bool:
        """Tell whether the site has run the trials that its ballot waits for."""
        with self._storage.reading():
            return self._is_due()

    def _is_due(self) -> bool:
        storage = self._storage
        # A broken script would waste the site's only vote.
        if storage.monitor(self._engine.federation.initial).is_in_doubt:
            return False
        # A site whose budget ends before its public settings votes on what it has.
        is_over = not (storage.remaining or storage.pending)
        return is_over or self._engine.can_vote(storage.history)

    def _draw(self) -> Update:
        return self._engine.updates([self._storage.history], 0)[0]

    def _heard(self) -> Broadcast | None:
        return self._mailbox.broadcasts(self._storage.db).get(0)
