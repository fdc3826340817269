"""The privacy that all campaigns on the same data have spent."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import BudgetError, FedBoTorchError, StorageError
from fedbotorch.formats.store import (
    Database,
    Layout,
    PathLike,
    Store,
    existing,
    fact,
    set_facts,
)
from fedbotorch.privacy.budget import compose
from fedbotorch.privacy.entries import (
    TABLE,
    Entry,
    entries_in,
    reconcile,
    vectors_in,
    write,
)

LAYOUT = Layout("ledger", steps=(TABLE,))


class Ledger:
    """Adds up the cost of campaigns on the same data, under a lifetime cap.

    Give it to each campaign's `Server`, or in a secure sum to a site's `Tuner`. The
    cap and δ are fixed when the file is made; `Ledger(path)` alone opens one.

    Args:
        path: An SQLite file. None keeps the ledger in memory.
        epsilon: The cap. A release or an envelope that would pass it is refused.
            Without one the ledger only keeps count.
        delta: The δ at which all campaigns together are stated.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> privacy = fb.Privacy(epsilon=3.0, delta=1e-5)
        >>> federation = fb.Federation(space, 30, 20, privacy=privacy)
        >>> ledger = fb.Ledger(None, epsilon=5.0, delta=1e-5)
        >>> for campaign in range(2):
        ...     broadcast = fb.Server(federation, ledger=ledger).release(0)
        >>> round(ledger.spent, 2)
        2.39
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
        with self._store.opening() as db:
            if fact(db, "id") is None:
                check.fraction("delta", delta)
                set_facts(db, id=secrets.token_hex(16), **given)
            self._id, self._epsilon, self._delta = (fact(db, k) for k in ("id", *given))
            for name, value in given.items():
                if value not in (None, stored := getattr(self, name)):
                    raise StorageError(
                        f"{self._store} was made with {name}={stored}, which cannot "
                        f"be changed to {value}"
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
        return self.cost(self.entries())

    def __repr__(self) -> str:
        return f"<Ledger: {self._store}, epsilon={self._epsilon}, delta={self._delta}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise StorageError("a Ledger needs a file to be copied or pickled")
        return type(self), (self.path,)

    def entries(self) -> list[Entry]:
        """The releases of every campaign, oldest first."""
        with self._store.reading() as db:
            return entries_in(db)

    def cost(self, entries: Sequence[Entry], *, sensitivity: float = 1.0) -> float:
        """The ε of some releases together, at this ledger's δ."""
        charges = [entry.charge for entry in entries]
        accountant = _common_accountant(entries)
        return compose(charges, self._delta, accountant, sensitivity=sensitivity)

    def reconcile(self, campaign: str, server: Database) -> None:
        """Give a server's store and the ledger what only the other has recorded."""
        with self._store.writing() as db:
            reconcile(campaign, server, db)

    def pay(
        self,
        campaign: str,
        round_: int,
        server: Database,
        release: Callable[[], tuple[Entry, bytes]],
    ) -> None:
        """Charge for `release()` and put it in a server's store, unless either has it.

        The ledger commits first. After a kill between the two commits, the next call
        finds the charge and the broadcast here.
        """
        with self._store.writing() as db:
            reconcile(campaign, server, db)
            if vectors_in(db, campaign, round_) is None:
                entry, vectors = release()
                self._check_affords(db, entry)
                write(db, entry, vectors)
                write(server, entry, vectors)

    def _check_affords(self, db: Database, entry: Entry) -> None:
        if self._epsilon is None:
            return
        cause = ", as its noise comes from an insecure seed" if entry.insecure else ""
        if (cost := self.cost([*entries_in(db), entry])) > self._epsilon:
            raise BudgetError(
                f"round {entry.round} would bring the ledger's epsilon to {cost:.4g}"
                f"{cause}, past its cap of {self._epsilon:g}. Nothing was released; "
                "the sites can go on alone"
            )


def _common_accountant(entries: Sequence[Entry]) -> str:
    """One by which no campaign costs more than it does by its own."""
    used = {entry.accountant for entry in entries}
    if "exact" in used and all(entry.sample_rate == 1 for entry in entries):
        return "exact"
    return "prv" if used & {"exact", "prv"} else "rdp"


def ledger_of(store: Store, db: Database, given: Ledger | None) -> Ledger | None:
    """The ledger that a store is charged to, if any.

    The store remembers it, so leaving it out later cannot lift the cap.
    """
    ledger, mark = remembered(store, known := fact(db, "ledger"), given)
    if mark != known:
        set_facts(db, ledger=mark)
    return ledger


def remembered(
    place: object, mark: dict[str, str] | None, given: Ledger | None
) -> tuple[Ledger | None, dict[str, str] | None]:
    """The ledger of a place that keeps `mark`, and the mark for it to keep now."""
    ledger = given
    if ledger is None and mark is not None:
        try:
            ledger = Ledger(mark["path"])
        except FedBoTorchError as error:
            cause = f" ({error})" if isinstance(error, StorageError) else ""
            raise StorageError(
                f"{place} is charged to the ledger {mark['path']}, which cannot be "
                f"opened{cause}. If it has moved, give it as the ledger"
            ) from error
    if ledger is None:
        return None, None
    if mark is not None and mark["id"] != ledger._id:
        raise StorageError(
            f"{place} is charged to the ledger that was at {mark['path']}, and "
            f"{ledger._store} is another"
        )
    return ledger, {"id": ledger._id, "path": str(ledger.path)} if ledger.path else mark


def pay_once(
    store: Store,
    db: Database,
    given: Ledger | None,
    campaign: str,
    round_: int,
    release: Callable[[], tuple[Entry, bytes]],
) -> bytes:
    """What a store has for a round. If it has nothing, `release()`, and its charge."""
    if ledger := ledger_of(store, db, given):
        ledger.pay(campaign, round_, db, release)
    elif vectors_in(db, campaign, round_) is None:
        write(db, *release())
    content = vectors_in(db, campaign, round_)
    assert content is not None
    return content
