"""One agent's state on disk, as JSON in a store."""

from collections.abc import Callable
from typing import Any

from fedbotorch.bandits.wire import Agreement
from fedbotorch.errors import StorageError
from fedbotorch.formats import checksums, store

# Version 1 has only the table of facts.
LAYOUT = store.Layout("agent store", steps=("", checksums.STEP))


class AgentStore:
    """Only the agent that opened the file last may write it.

    Two agents on one file would each noise the same rewards, and so spend ε twice.
    """

    def __init__(
        self,
        path: store.PathLike,
        agreement: Agreement,
        owner: dict[str, Any],
        restore: Callable[[dict[str, Any]], None],
    ) -> None:
        self._store = store.Store(path, LAYOUT)
        with self._store.opening() as db:
            try:
                self._opening = (store.fact(db, "opening") or 0) + 1
                if self._opening > 1:
                    self._check(db, agreement, owner)
                if state := store.fact(db, "state"):
                    restore(state)
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                RuntimeError,
            ) as error:
                raise StorageError(f"{self._store} is damaged: {error!r}") from error
            store.set_facts(
                db, opening=self._opening, fingerprint=agreement.fingerprint, **owner
            )

    def save(self, state: dict[str, Any]) -> None:
        with self._store.writing() as db:
            if store.fact(db, "opening") != self._opening:
                raise StorageError(f"another agent has opened {self._store} since")
            store.set_facts(db, state=state)

    def _check(
        self, db: store.Database, agreement: Agreement, owner: dict[str, Any]
    ) -> None:
        if (stored := store.fact(db, "fingerprint")) != agreement.fingerprint:
            raise StorageError(
                f"{self._store} was made with other settings for: "
                + agreement.differences(stored)
            )
        for name, value in owner.items():
            if (stored := store.fact(db, name)) != value:
                raise StorageError(
                    f"{self._store} was made with {name}={stored!r}, not {value!r}"
                )
