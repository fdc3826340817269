"""The tie between a party's store and its ledger.

A store keeps a mark of its ledger, so that leaving it out later cannot lift the cap.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fedbotorch.errors import StorageError
from fedbotorch.formats.store import Database, Store, fact, set_facts
from fedbotorch.privacy.entries import Entry, vectors_in, write
from fedbotorch.privacy.ledger import Ledger

Mark = dict[str, Any]
"""A ledger's `id`, its `path` or None, and any path `relative` to the store."""


class MissingLedger(StorageError):
    """A store whose ledger is not where it was."""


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


def ledger_of(store: Store, db: Database, given: Ledger | None) -> Ledger | None:
    """The ledger that a store is charged to, if any."""
    folder = store.path and store.path.parent
    ledger, mark = remembered(store, fact(db, "ledger"), given, folder)
    if mark is not None and not store.is_read_only:
        set_facts(db, ledger=mark)
    return ledger


def remembered(
    place: object, mark: Mark | None, given: Ledger | None, folder: Path | None = None
) -> tuple[Ledger | None, Mark | None]:
    """The ledger of a place that keeps `mark`, and the mark for it to keep now."""
    ledger = given
    if mark is not None and given is None:
        ledger = next(_found(mark, folder), None) or _refuse_missing(place, mark)
    elif mark is not None and given is not None and mark["path"] is not None:
        if given.id != mark["id"]:
            raise StorageError(
                f"{place} is charged to the ledger that was at {mark['path']}, and "
                f"{given.path or 'the one in memory'} is another"
            )
        if str(given.path) != mark["path"]:
            for copy in _found(mark, None):
                if not os.path.samefile(str(copy.path), str(given.path)):
                    given.absorb(copy)
    if ledger is None:
        return None, None
    path = ledger.path
    is_near = path and folder and path.anchor == folder.anchor
    relative = {"relative": os.path.relpath(str(path), folder)} if is_near else {}
    return ledger, {"id": ledger.id, "path": path and str(path), **relative}


def _found(mark: Mark, folder: Path | None) -> Iterator[Ledger]:
    """Where it was comes first, so that a copied store charges the same file."""
    if mark["path"] is None:
        return
    paths = [old := Path(mark["path"])]
    if folder is not None:
        paths += [folder / mark.get("relative", old.name), folder / old.name]
    ledgers = (Ledger(path) for path in paths if path.is_file())
    yield from (ledger for ledger in ledgers if ledger.id == mark["id"])


def _refuse_missing(place: object, mark: Mark) -> Any:
    if mark["path"] is None:
        raise MissingLedger(
            f"{place} is charged to a ledger that was in memory. Give a ledger, which "
            "is then charged for the earlier rounds too"
        )
    raise MissingLedger(
        f"{place} is charged to the ledger {mark['path']}, which cannot be opened or "
        "is another. If it has moved, give it as the ledger"
    )
