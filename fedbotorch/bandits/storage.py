"""One agent's state on disk, as JSON in a store."""

from collections.abc import Callable
from typing import Any

from fedbotorch import _store
from fedbotorch.bandits.wire import Agreement
from fedbotorch.errors import StorageError

_LAYOUT = _store.Layout("agent store", 1, "")


class AgentStore:
    """Whoever opened the file last may write it, so no two agents release a reward."""

    def __init__(
        self,
        path: _store.PathLike,
        agreement: Agreement,
        owner: dict[str, Any],
        restore: Callable[[dict[str, Any]], None],
    ) -> None:
        self._store = _store.Store(path, _LAYOUT)
        with self._store.writing() as db:
            try:
                self._opening = (_store.fact(db, "opening") or 0) + 1
                if self._opening > 1:
                    self._check(db, agreement, owner)
                if state := _store.fact(db, "state"):
                    restore(state)
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                RuntimeError,
            ) as error:
                raise StorageError(f"{self._store} is damaged: {error!r}") from error
            _store.set_facts(
                db, opening=self._opening, fingerprint=agreement.fingerprint, **owner
            )

    def save(self, state: dict[str, Any]) -> None:
        with self._store.writing() as db:
            if _store.fact(db, "opening") != self._opening:
                raise StorageError(f"another agent has opened {self._store} since")
            _store.set_facts(db, state=state)

    def _check(
        self, db: _store.Database, agreement: Agreement, owner: dict[str, Any]
    ) -> None:
        if (stored := _store.fact(db, "fingerprint")) != agreement.fingerprint:
            raise StorageError(
                f"{self._store} was made with other settings for: "
                + agreement.differences(stored)
            )
        for name, value in owner.items():
            if (stored := _store.fact(db, name)) != value:
                raise StorageError(
                    f"{self._store} was made with {name}={stored!r}, not {value!r}"
                )
