"""The ledger of all campaigns on the same data, and how a store is charged to it.

A store keeps a link to its ledger, so that leaving it out later cannot lift the cap.
"""

import os
import secrets
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch import pickles
from fedbotorch.errors import BudgetError, StorageError
from fedbotorch.formats import checksums
from fedbotorch.formats.folders import data_folder, file_name_of
from fedbotorch.formats.store import (
    Database,
    Layout,
    PathLike,
    Store,
    existing,
    fact,
    set_facts,
)
from fedbotorch.privacy.entries import (
    EPSILON,
    NEIGHBOURS,
    TABLE,
    Entry,
    entries_in,
    reconcile,
    vectors_in,
    write,
)
from fedbotorch.privacy.guarantee import DELTA, compose, upper_bound

LAYOUT = Layout("ledger", steps=(TABLE, checksums.STEP, NEIGHBOURS, EPSILON))
Link = dict[str, Any]
"""A ledger's `id`, its `path` or None, and any path `relative` to the store."""


class MissingLedger(StorageError):
    """A store's ledger is no longer at its recorded path."""


class Ledger:
    """Adds up the cost of campaigns on the same data, under a lifetime cap.

    Give it to each campaign's `Server`, or to a site's `Tuner`. A party that has a
    store and is given none uses `Ledger.default`. The cap and δ are fixed when the file
    is made; `Ledger(path)` alone opens one. A cap that cannot pay for a whole campaign
    is logged at the start. If releases made without the ledger have passed the cap, the
    `status` and `ledger` commands and the reports show an alarm.

    A store remembers the ledger that it was given, and releases nothing without it. It
    looks at the recorded path, and then relative to its own, so a folder with both can
    be moved. If the ledger was in memory, the store needs another, which is charged for
    the earlier rounds too.

    The ledger records each charge with its release before the store does. A store that
    was killed in between, or restored from a backup, gets the same release back. If
    both were restored and a round was released twice, the ledger charges both releases
    once it is used with the other store.

    Args:
        path: An SQLite file. None keeps the ledger in memory.
        epsilon: The cap. A release or an update that would pass it is refused.
            Without one the ledger only keeps count.
        delta: The δ at which all campaigns together are stated, by default 1e-5.
            Ballots need none of it.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> privacy, ledger = fb.Privacy(epsilon=2.0), fb.Ledger(None, epsilon=5.0)
        >>> for name in ("october", "november"):
        ...     federation = fb.Federation(space, 30, 20, privacy=privacy, name=name)
        ...     tuner = fb.Tuner(federation, "0", ledger=ledger)
        ...     tuner.optimize(lambda params: params["x"], until=3)
        ...     ballot = tuner.update(0)
        >>> ledger.spent
        4.0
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
        if delta is not None or epsilon is not None:
            self._store = Store(path, LAYOUT)
        elif path is not None and check.path("path", path).exists():
            self._store = existing(path, LAYOUT)
        else:
            check.refuse("epsilon or delta", f"given for a new ledger ({path})", None)
        with self._store.opening() as db:
            if fact(db, "id") is None:
                terms = given | {"delta": given["delta"] or DELTA}
                set_facts(db, id=secrets.token_hex(16), **terms)
            self._id, self._epsilon, self._delta = (fact(db, k) for k in ("id", *given))
            for name, value in given.items():
                if value not in (None, stored := getattr(self, name)):
                    raise StorageError(
                        f"{self._store} was made with {name}={stored}, which cannot "
                        f"be changed to {value}"
                    )

    @classmethod
    def default(cls, site: str | None = None) -> "Ledger":
        """Open this user's ledger for a site's name, or else that for their servers.

        It has no cap, and is made if it is missing. It lies in the user's data folder:
        on Linux that is `~/.local/share/fedbotorch`, or under `XDG_DATA_HOME` if that
        is set.
        """
        name = "server"
        if site is not None:
            name = f"site-{file_name_of(check.text('site', site))}"
        path = data_folder("ledgers") / f"{name}.db"
        return cls(path, delta=None if path.exists() else DELTA)

    @property
    def path(self) -> Path | None:
        """The ledger's file, or None if it is in memory."""
        return self._store.path

    @property
    def id(self) -> str:
        """A random id, which copies of the ledger's file share."""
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
        """The ε of all releases together, for a site that is in every campaign.

        It is infinite after a release without privacy or with an insecure seed, so a
        ledger with a cap refuses those.

        Noised sums may differ in noise and sample rate, provided that neither was
        chosen by looking at earlier broadcasts. They are composed by an accountant at
        least as tight as each campaign's own. That is `"exact"` if a campaign uses it
        and none subsamples. Otherwise it is `"prv"` if a campaign uses that or
        `"exact"`, and `"rdp"` if none does.

        Each campaign counts for its own `neighbours`. If some used `"zero"`, the
        `replacement_epsilon` in a party's status is the total for replaced data.
        """
        return self.cost(self.entries())

    def __repr__(self) -> str:
        return f"<Ledger: {self._store}, epsilon={self._epsilon}, delta={self._delta}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise StorageError("a Ledger needs a file to be copied or pickled")
        return pickles.as_call("Ledger", str(self.path))

    def entries(self) -> list[Entry]:
        """Return the releases of every campaign, oldest first."""
        with self._store.reading() as db:
            return entries_in(db)

    def cost(self, entries: Sequence[Entry], *, replacement: bool = False) -> float:
        """Return the ε of some releases together, at this ledger's δ.

        Each counts for its own campaign's `neighbours`, unless `replacement` is True.
        """
        # Use an accountant that is at least as tight as each campaign's own.
        used = {entry.accountant for entry in entries}
        accountant = "prv" if used & {"exact", "prv"} else "rdp"
        if "exact" in used and all(entry.sample_rate == 1 for entry in entries):
            accountant = "exact"
        charges = [e.replacement_charge if replacement else e.charge for e in entries]
        return compose(charges, self._delta, accountant)

    def reconcile(self, campaign: str, server: Database) -> None:
        """Copy to a store and to the ledger the releases that only the other has."""
        with self._store.writing() as db:
            reconcile(campaign, server, db)

    def shortfall(self, planned: Sequence[Entry]) -> str | None:
        """Return a warning if the cap cannot pay for all of a campaign's rounds."""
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

    def _check_cap(self, db: Database, entry: Entry) -> None:
        cap = self._epsilon
        cause = ", as its noise comes from an insecure seed" if entry.insecure else ""
        if cap is not None and (cost := self.cost([*entries_in(db), entry])) > cap:
            raise BudgetError(
                f"round {entry.round} would bring the ledger's epsilon to "
                f"{upper_bound(cost)}{cause}, past its cap of {cap:g}. Nothing was "
                "released; the sites can go on alone"
            )


def release_once(
    db: Database,
    ledger: Ledger | None,
    campaign: str,
    round_: int,
    release: Callable[[], tuple[Entry, bytes]],
) -> bytes:
    """Return a round's stored release. If there is none, make, charge and store one.

    The ledger commits before the store does. After a crash between the two commits,
    the next call finds the charge and the broadcast in the ledger.
    """
    if ledger is not None:
        with ledger._store.writing() as ledger_db:
            reconcile(campaign, db, ledger_db)
            if vectors_in(ledger_db, campaign, round_) is None:
                entry, vectors = release()
                ledger._check_cap(ledger_db, entry)
                write(ledger_db, entry, vectors)
                write(db, entry, vectors)
    elif vectors_in(db, campaign, round_) is None:
        write(db, *release())
    content = vectors_in(db, campaign, round_)
    assert content is not None
    return content


def ledger_status(ledger: Ledger) -> dict[str, Any]:
    """Return what `server ledger --json` prints. Every ε is at the ledger's δ."""
    entries = ledger.entries()
    by_campaign: dict[str, list[Entry]] = {}
    for entry in entries:
        by_campaign.setdefault(entry.campaign, []).append(entry)
    return {
        "file": str(ledger.path),
        "epsilon": ledger.cost(entries),
        "replacement_epsilon": ledger.cost(entries, replacement=True),
        "cap": ledger.epsilon,
        "delta": ledger.delta,
        "campaigns": [
            {
                "id": campaign,
                "name": own[0].name,
                "fingerprint": own[0].fingerprint,
                "releases": len(own),
                "epsilon": ledger.cost(own),
                "insecure": any(entry.insecure for entry in own),
            }
            for campaign, own in by_campaign.items()
        ],
    }


def ledger_of(
    store: Store, db: Database, given: Ledger | None, site: str | None = None
) -> Ledger | None:
    """Return the ledger to charge: the linked one, or for a file the user's default.

    The default is not linked, so a store can move to another user or machine. The new
    default ledger then takes in the store's earlier rounds.
    """
    ledger = linked_ledger(store, db, given)
    return Ledger.default(site) if ledger is None and store.path else ledger


def linked_ledger(store: Store, db: Database, given: Ledger | None) -> Ledger | None:
    """Return the ledger that a store is charged to, if any, and save its link."""
    folder = store.path and store.path.parent
    ledger, link = resolve_ledger(store, fact(db, "ledger"), given, folder)
    if link is not None and not store.is_read_only:
        set_facts(db, ledger=link)
    return ledger


def resolve_ledger(
    owner: object, link: Link | None, given: Ledger | None, folder: Path | None = None
) -> tuple[Ledger | None, Link | None]:
    """Return the ledger of a store or study that holds `link`, and its new link."""
    ledger = given
    if link is not None and ledger is None:
        if link["path"] is None:
            raise MissingLedger(
                f"{owner} is charged to a ledger that was in memory. Give a ledger, "
                "which is then charged for the earlier rounds too"
            )
        if (ledger := next(_find(link, folder), None)) is None:
            raise MissingLedger(
                f"{owner} is charged to the ledger {link['path']}, which cannot be "
                "opened or is another. If it has moved, give it as the ledger"
            )
    elif link is not None and ledger is not None and link["path"] is not None:
        if ledger.id != link["id"]:
            raise StorageError(
                f"{owner} is charged to the ledger that was at {link['path']}, and "
                f"{ledger.path or 'the one in memory'} is another"
            )
        if str(ledger.path) != link["path"]:
            _merge_old_copy(link, ledger)
    if ledger is None:
        return None, None
    path = ledger.path
    is_near = path and folder and path.anchor == folder.anchor
    relative = {"relative": os.path.relpath(str(path), folder)} if is_near else {}
    return ledger, {"id": ledger.id, "path": path and str(path), **relative}


def _merge_old_copy(link: Link, ledger: Ledger) -> None:
    """If a ledger was copied and not moved, record what only the old file has."""
    old = next(_find(link, None), None)
    if old is not None and not os.path.samefile(str(old.path), str(ledger.path)):
        with old._store.writing() as old_db, ledger._store.writing() as db:
            for campaign in dict.fromkeys(e.campaign for e in entries_in(old_db)):
                reconcile(campaign, old_db, db)


def _find(link: Link, folder: Path | None) -> Iterator[Ledger]:
    """Try the recorded path first, so that a copied store charges the same file."""
    paths = [old := Path(link["path"])]
    if folder is not None:
        paths += [folder / link.get("relative", old.name), folder / old.name]
    ledgers = (Ledger(path) for path in paths if path.is_file())
    return (ledger for ledger in ledgers if ledger.id == link["id"])
