"""Keeps one agent's state on disk, as JSON in a store."""

from collections.abc import Callable
from typing import Any

from fedbotorch.bandits.messages import VERSION, Fingerprint
from fedbotorch.bandits.peers import EliminationPeer, UCBPeer
from fedbotorch.errors import StorageError
from fedbotorch.formats import checksums, store

# An agent that began before version 3 of the store sends messages of version 1.
_MESSAGE_VERSION = (
    "INSERT INTO facts SELECT 'message_version', '1' FROM facts "
    "WHERE name = 'fingerprint'"
)
# Version 1 has only the table of facts.
LAYOUT = store.Layout("agent store", steps=("", checksums.STEP, _MESSAGE_VERSION))
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RuntimeError)

Campaign = tuple[Fingerprint, EliminationPeer | UCBPeer]


class AgentStore(store.Store):
    """A store that only the agent that opened it last may write.

    Two agents on one file would each noise the same rewards, and so spend ε twice.
    """

    def resume(self, begin: Callable[[int], Campaign], **owner: Any) -> Campaign:
        """Take over the file, unless it is another agent's, and restore its state.

        `begin` makes a new campaign for a version of the messages.
        """
        with self.opening() as db:
            try:
                self._openings = (store.fact(db, "opening") or 0) + 1
                fingerprint, peer = begin(store.fact(db, "message_version") or VERSION)
                if self._openings == 1:
                    store.set_facts(db, **_facts(fingerprint), **owner)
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
                    peer.restore(state)
            except _DAMAGE as error:
                raise StorageError(f"{self} is damaged: {error!r}") from error
            store.set_facts(db, opening=self._openings)
        return fingerprint, peer

    def save(self, fingerprint: Fingerprint, state: dict[str, Any]) -> None:
        with self.writing() as db:
            if store.fact(db, "opening") != self._openings:
                raise StorageError(f"another agent has opened {self} since")
            store.set_facts(db, state=state, **_facts(fingerprint))


def _facts(fingerprint: Fingerprint) -> dict[str, Any]:
    return {"fingerprint": fingerprint.text, "message_version": fingerprint.version}
