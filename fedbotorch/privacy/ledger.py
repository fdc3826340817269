"""The privacy that all campaigns on the same data have spent."""

import secrets
from bisect import bisect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import BudgetError, StorageError
from fedbotorch.formats import checksums
from fedbotorch.formats.store import (
    Database,
    Layout,
    PathLike,
    Store,
    existing,
    fact,
    set_facts,
)
from fedbotorch.privacy.budget import compose, upper_bound
from fedbotorch.privacy.entries import (
    TABLE,
    Entry,
    entries_in,
    reconcile,
    vectors_in,
    write,
)

LAYOUT = Layout("ledger", steps=(TABLE, checksums.STEP))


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
    def id(self) -> str:
        """A random name, which its copies share."""
        return self._id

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

    def absorb(self, copy: "Ledger") -> None:
        """Take in what only a copy of this ledger has recorded."""
        campaigns = dict.fromkeys(entry.campaign for entry in copy.entries())
        with copy._store.writing() as other, self._store.writing() as db:
            for campaign in campaigns:
                reconcile(campaign, other, db)

    def shortfall(self, planned: Sequence[Entry]) -> str | None:
        """In words, if the cap cannot pay for all of a campaign's rounds."""
        if (cap := self._epsilon) is None:
            return None
        made = self.entries()
        paid = {(entry.campaign, entry.round) for entry in made}
        due = [e for e in planned if (e.campaign, e.round) not in paid]
        if not due or self.cost([*made, *due]) <= cap:
            return None
        count = bisect(
            range(1, len(due)), cap, key=lambda n: self.cost([*made, *due[:n]])
        )
        return (
            f"the ledger's cap of {cap:g} can pay for {count} of the {len(due)} rounds "
            "to come. The others will be refused"
        )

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
                f"round {entry.round} would bring the ledger's epsilon to "
                f"{upper_bound(cost)}"
                f"{cause}, past its cap of {self._epsilon:g}. Nothing was released; "
                "the sites can go on alone"
            )


def _common_accountant(entries: Sequence[Entry]) -> str:
    """One by which no campaign costs more than it does by its own."""
    used = {entry.accountant for entry in entries}
    if "exact" in used and all(entry.sample_rate == 1 for entry in entries):
        return "exact"
    return "prv" if used & {"exact", "prv"} else "rdp"
