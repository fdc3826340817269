"""A holder, and the store that keeps it from answering twice.

Each answer is also kept in the key's record, a second store in the user's data folder.
So a store that is put back to an older copy still gives the answers that it lacks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.errors import AnsweredError, ArgumentError, StorageError
from fedbotorch.formats import checksums
from fedbotorch.formats.folders import data_folder
from fedbotorch.formats.store import (
    Damaged,
    Database,
    Layout,
    PathLike,
    Store,
    existing,
    fact,
    now,
    set_facts,
)
from fedbotorch.messages import Answer, Request
from fedbotorch.secure.keys import (
    Key,
    has_had_store,
    mark_store,
    record_of,
    remember_key,
    remembered_key,
)

if TYPE_CHECKING:
    from fedbotorch.federation import Federation

_TABLE = """
    CREATE TABLE answers (
        fingerprint TEXT NOT NULL, round INTEGER NOT NULL, answer TEXT NOT NULL,
        time TEXT NOT NULL, PRIMARY KEY (fingerprint, round))
"""
LAYOUT = Layout("holder store", steps=(_TABLE, checksums.STEP))
_INSERT = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)"
_NEW_KEY = (
    "If the store is lost, make a new key, and agree on a federation that lists it: "
    "on a new store the old key could answer a round twice"
)


@on_cpu
class Holder:
    """Adds up its shares of a round's envelopes with its part of the noise, once.

    Each answer is stored twice: in `storage`, and in the key's record in the user's
    data folder. A backup of the store is therefore safe to use only where that record
    has been kept. Otherwise make a new key, since the old one could answer twice.

    Args:
        federation: The holder's own copy. The size of the noise comes only from this.
        name: Its name among the federation's holders.
        key: Its secret key.
        storage: An SQLite file, which serves all of the key's campaigns. It is made
            only for a key that has never had one.

    Examples:
        >>> import tempfile
        >>> keys = {name: fb.secure.Key.generate() for name in ("oslo", "lyon")}
        >>> public = {name: key.public for name, key in keys.items()}
        >>> federation = fb.Federation(
        ...     fb.SearchSpace({"x": fb.Float(0, 1)}), list(keys), 10,
        ...     privacy=fb.Privacy(epsilon=3.0, delta=1e-5),
        ...     secure=fb.secure.SecureSum(sites=public, holders=public),
        ... )
        >>> tuner = fb.Tuner(federation, "oslo", key=keys["oslo"])
        >>> tuner.optimize(lambda params: params["x"], until=3)
        >>> server = fb.Server(federation)
        >>> server.submit(tuner.update(0))
        True
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     answers = [
        ...         fb.secure.Holder(
        ...             federation, name, keys[name], storage=f"{folder}/{name}.db"
        ...         ).answer(request)
        ...         for name, request in server.close_round(0).items()
        ...     ]
        >>> len(server.release(0, answers).answers)
        2
    """

    def __init__(
        self, federation: "Federation", name: str, key: Key, *, storage: PathLike
    ) -> None:
        if not hasattr(federation, "secure"):
            check.refuse("federation", "a Federation", federation)
        if (secure := federation.secure) is None:
            raise ArgumentError("this federation has a trusted server, and no holders")
        secure.check_key("holder", name, key)
        self._federation, self._name, self._key = federation, name, key
        self._store, self._record = stores_of(key, check.path("storage", storage))

    @classmethod
    def open(cls, federation: "Federation", path: PathLike) -> Self:
        """Open the holder of an existing store, which remembers its key's file."""
        if not check.path("path", path).exists():
            raise StorageError(
                f"there is no holder's store at {path}. Give its new place, or run "
                f"`fedbotorch holder init` for a key that never had one. {_NEW_KEY}"
            )
        with _if_damaged(), (store := existing(path, LAYOUT)).opening() as db:
            key = remembered_key(db)
        if key is None:
            raise StorageError(f"{store} knows no key file; run `holder init` on it")
        holders = federation.secure.holders if federation.secure else {}
        for name in (name for name, public in holders.items() if public == key.public):
            return cls(federation, name, key, storage=path)
        raise ArgumentError(
            f"the federation lists no holder with the key {key.path}. Use the store of "
            "the key that it lists, or agree on a federation that lists this one"
        )

    def answer(self, request: Request) -> Answer:
        """Answer a request. The answer is stored first, so a repeat gets it again.

        Raises:
            FedBoTorchError: If the round was answered for other envelopes, or a share
                is not its site's or does not open. No answer is then used up.
        """
        federation = self._federation
        check.instance("request", request, Request)
        federation.check_fingerprint("the request", request.fingerprint)
        check.one_of("the request's holder", request.holder, [self._name])
        round_ = federation.round(request.round).secure
        listing, place = round_.listing(request), (round_.fingerprint, round_.number)
        query = "SELECT answer, time FROM answers WHERE fingerprint = ? AND round = ?"
        with (
            _if_damaged(),
            self._record.writing() as record,
            self._store.writing() as db,
        ):
            rows = (each.execute(query, place).fetchone() for each in (db, record))
            if (row := next(filter(None, rows), None)) is None:
                noise = federation.calibrated_noise()
                row = round_.answer(request, listing, self._key, noise).to_json(), now()
            for each in (db, record):
                each.execute(_INSERT, (*place, *row))
        if (answer := Answer.from_json(row[0])).listing != listing:
            raise AnsweredError(
                f"holder {self._name!r} answered round {round_.number} of this "
                f"federation at {row[1]}, for other envelopes, and answers only once. "
                "To run a campaign again, give the federation a new name"
            )
        return answer

    def __repr__(self) -> str:
        return f"<Holder: {self._name!r}, {self._store}>"


def stores_of(key: Key, path: Path) -> tuple[Store, Store]:
    """Open a key's store and its record. Only a key that has had none gets a store."""
    store = Store(path, LAYOUT)
    record = Store(data_folder("holders") / record_of(key).name, LAYOUT)
    if store.path == record.path:
        raise ArgumentError(f"{path} is the key's own record; copy it, to use it")
    # Under the record's lock, only one process can find that the key is new.
    with _if_damaged(), record.opening() as known:
        if not path.exists() and has_had_store(key):
            was = fact(known, "store")
            place = f", last seen at {was}" if was else ""
            raise StorageError(
                f"{path} does not exist, and this key has had a store{place}. Give "
                f"that store, which serves all of its campaigns. {_NEW_KEY}"
            )
        with store.opening() as db:
            _bind(store, db, key)
            known.executemany(_INSERT, db.execute("SELECT * FROM answers"))
        set_facts(known, public=key.public, store=str(store.path))
    mark_store(key)
    return store, record


def _bind(store: Store, db: Database, key: Key) -> None:
    if (public := fact(db, "public")) is None:
        set_facts(db, public=key.public)
    elif public != key.public:
        raise StorageError(
            f"{store} belongs to the key that starts with {public[:17]}. Give that "
            "key, or this key's own store"
        )
    remember_key(db, key)


@contextmanager
def _if_damaged() -> Iterator[None]:
    """Advise a new key in place of a backup, which may lack answers."""
    try:
        yield
    except Damaged as error:
        raise StorageError(f"{error.args[0]}. {_NEW_KEY}") from error
