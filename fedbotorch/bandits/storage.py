"""Keeps one agent's state on disk, as JSON in a store."""

from collections.abc import Callable
from typing import Any

from fedbotorch.bandits.messages import Fingerprint
from fedbotorch.errors import StorageError
from fedbotorch.formats import checksums, store

# Version 1 has only the table of facts.
LAYOUT = store.Layout("agent store", steps=("", checksums.STEP))
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RuntimeError)


class AgentStore(store.Store):
    """A store that only the agent that opened it last may write.

    Two agents on one file would each noise the same rewards, and so spend ε twice.
    """

    def resume(
        self, fingerprint: Fingerprint, restore: Callable[[Any], None], **owner: Any
    ) -> None:
        """Take over the file, unless it is another agent's, and `restore` its state."""
        with self.opening() as db:
            try:
                self._openings = (store.fact(db, "opening") or 0) + 1
                if self._openings == 1:
                    store.set_facts(db, fingerprint=fingerprint.text, **owner)
                if (stored := store.fact(db, "fingerprint")) != fingerprint.text:
                    raise StorageError(
                        f"{self} was made with other settings for: "
                        + fingerprint.differences(stored)
                    )
                for name, value in owner.items():
                    if (stored := store.fact(db, name)) != value:
                        raise StorageError(
                            f"{self} was made with {name}={stored!r}, not {value!r}"
                        )
                if state := store.fact(db, "state"):
                    restore(state)
            except _DAMAGE as error:
                raise StorageError(f"{self} is damaged: {error!r}") from error
            store.set_facts(db, opening=self._openings)

    def save(self, state: dict[str, Any]) -> None:
        with self.writing() as db:
            if store.fact(db, "opening") != self._openings:
                raise StorageError(f"another agent has opened {self} since")
            store.set_facts(db, state=state)
