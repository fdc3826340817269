"""The privacy that all campaigns on the same data have spent."""

import math
import secrets
from collections.abc import Sequence
from pathlib import Path

from fedbotorch import _checks as check
from fedbotorch._store import (
    Database,
    Layout,
    PathLike,
    Store,
    existing,
    fact,
    set_facts,
)
from fedbotorch.errors import BudgetError, FedBoTorchError, StorageError
from fedbotorch.privacy.budget import compose
from fedbotorch.server.entries import TABLE, Entry, entries_in

LAYOUT = Layout(kind="ledger", version=1, tables=TABLE)


class Ledger:
    """Adds up the cost of campaigns on the same data, under a lifetime cap.

    Give it to each campaign's `Server`. The cap and δ are fixed when the file is made;
    `Ledger(path)` alone opens an existing file.

    Args:
        path: An SQLite file. None keeps the ledger in memory.
        epsilon: The cap. A server refuses the release that would pass it. Without one
            the ledger only keeps count.
        delta: The δ at which all campaigns together are stated.
    """

    def __init__(
        self,
        path: PathLike | None,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
    ) -> None:
        given = {
            "epsilon": None if epsilon is None else check.positive("epsilon", epsilon),
            "delta": None if delta is None else check.fraction("delta", delta),
        }
        if delta is not None:
            self._store = Store(path, LAYOUT)
        elif path is not None and check.path("path", path).exists():
            self._store = existing(path, LAYOUT)
        else:
            check.refuse("delta", f"given to make a new ledger ({path})", delta)
        with self._store.writing() as db:
            if fact(db, "id") is None:
                check.fraction("delta", delta)
                set_facts(db, id=secrets.token_hex(16), **given)
            self._id, self._epsilon, self._delta = (fact(db, k) for k in ("id", *given))
        for name, value in given.items():
            if value not in (None, stored := getattr(self, name)):
                raise StorageError(
                    f"{self._store} was made with {name}={stored}, which cannot be "
                    f"changed to {value}"
                )

    @property
    def path(self) -> Path | None:
        """Its file, or None."""
        return self._store.path

    @property
    def epsilon(self) -> float | None:
        """The lifetime cap, or None. See `spent` for the cost so far."""
        return self._epsilon

    @property
    def delta(self) -> float:
        """The δ of the cap, and of `spent`."""
        return self._delta

    @property
    def spent(self) -> float:
        """The ε of all releases together.

        It is infinite after one without privacy, or with an insecure seed.
        """
        return self._cost(self._entries())

    def __repr__(self) -> str:
        return f"<Ledger: {self._store}, epsilon={self._epsilon}, delta={self._delta}>"

    def _entries(self) -> list[Entry]:
        """The releases of every campaign, oldest first."""
        with self._store.reading() as db:
            return entries_in(db)

    def _cost(self, entries: Sequence[Entry], *, sensitivity: float = 1.0) -> float:
        if any(entry.insecure for entry in entries):
            return math.inf
        # "prv" is at most "rdp", which is at most "moments". So a campaign never costs
        # more here than it does by its own accountant.
        accountant = "prv" if any(e.accountant == "prv" for e in entries) else "rdp"
        charges = [entry.charge for entry in entries]
        return compose(charges, self._delta, accountant, sensitivity=sensitivity)

    def _check_affords(self, db: Database, entry: Entry) -> None:
        if self._epsilon is None:
            return
        if (cost := self._cost([*entries_in(db), entry])) > self._epsilon:
            cause = ", as its noise comes from an insecure seed" * entry.insecure
            raise BudgetError(
                f"round {entry.round} would bring the ledger's epsilon to {cost:.4g}"
                f"{cause}, past its cap of {self._epsilon:g}. Nothing was released; "
                "the sites can go on alone"
            )


def ledger_of(store: Store, db: Database, given: Ledger | None) -> Ledger | None:
    """A server's store remembers its ledger, so leaving it out cannot lift the cap."""
    ledger, known = given, fact(db, "ledger")
    if ledger is None and known is not None:
        try:
            ledger = Ledger(known["path"])
        except FedBoTorchError as error:
            raise StorageError(
                f"{store} is charged to the ledger {known['path']}, which cannot be "
                "opened. If it has moved, give it as the ledger"
            ) from error
    if ledger is None:
        return None
    if known is not None and known["id"] != ledger._id:
        raise StorageError(
            f"{store} is charged to the ledger that was at {known['path']}, and "
            f"{ledger._store} is another"
        )
    if ledger.path and known != (own := {"id": ledger._id, "path": str(ledger.path)}):
        set_facts(db, ledger=own)
    return ledger
