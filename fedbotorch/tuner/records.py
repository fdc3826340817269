"""A site's store, and the copy in memory that follows it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.federation.stored import bind
from fedbotorch.formats.store import Database, Layout, Store, fact, now
from fedbotorch.formats.tensors import pack, unpack
from fedbotorch.messages import Broadcast, Update
from fedbotorch.site import History, Storage
from fedbotorch.trial import Outcome, Trial

# Each change to a trial takes the next `revision`. A worker thus reads only what is
# new, and since a finished trial never changes, all see one order of finishing.
_TABLES = """
    CREATE TABLE trials (
        id INTEGER PRIMARY KEY, revision INTEGER NOT NULL UNIQUE, x BLOB NOT NULL,
        params TEXT NOT NULL, metadata TEXT NOT NULL, imported INTEGER NOT NULL,
        worker TEXT, state TEXT NOT NULL, value REAL, reason TEXT,
        raised INTEGER NOT NULL, time TEXT NOT NULL);
    CREATE TABLE updates (
        round INTEGER PRIMARY KEY, vector BLOB NOT NULL, trials INTEGER NOT NULL,
        time TEXT NOT NULL);
    CREATE TABLE broadcasts (
        id INTEGER PRIMARY KEY, round INTEGER NOT NULL UNIQUE, vectors BLOB NOT NULL,
        time TEXT NOT NULL)
"""
LAYOUT = Layout("tuner store", steps=(_TABLES,))


class Record(NamedTuple):
    """A row of `trials`.

    Attributes:
        x: Its exact point, packed.
        worker: Who is running it; None if that is a program that we cannot watch.
        state: As a trial's, or "abandoned".
        raised: Whether it failed by an exception.
    """

    id: int
    x: bytes
    params: str
    metadata: str
    imported: bool = False
    worker: str | None = None
    state: Any = "pending"
    value: float | None = None
    reason: str | None = None
    raised: bool = False

    def finished(self, outcome: Outcome) -> "Record":
        # An exception's text can hold a file name that is not Unicode.
        reason = outcome.reason and outcome.reason.encode(errors="replace").decode()
        return self._replace(
            state=outcome.state,
            value=outcome.value,
            reason=reason,
            raised=outcome.error is not None,
        )

    def noted(self, notes: Mapping[str, Any] | None) -> "Record":
        try:
            merged = {**json.loads(self.metadata), **({} if notes is None else notes)}
            text = json.dumps(merged, default=lambda array: array.tolist())
        except (TypeError, ValueError, AttributeError, RecursionError):
            check.refuse("metadata", "a dict that JSON can hold", notes)
        return self._replace(metadata=text)

    def trial(self) -> Trial:
        """A new object each time, so that no caller can change the record."""
        return Trial(
            id=self.id,
            params=json.loads(self.params),
            value=self.value,
            state=self.state,
            reason=self.reason,
            metadata=json.loads(self.metadata),
        )


_COLUMNS = ", ".join(Record._fields)
_SAVE = f"""
    INSERT OR REPLACE INTO trials ({_COLUMNS}, time, revision)
    SELECT {"?, " * len(Record._fields)} ?, coalesce(max(revision), 0) + 1 FROM trials
"""


class Sent(NamedTuple):
    """An update that the site made, the trials behind it, and when (UTC, ISO 8601)."""

    update: Update
    trials: int
    time: str


class Records(Storage):
    """Use it inside `reading` or `writing`, where it is current and one thread's alone.

    The copy only ever takes in what was committed, by steps that can be repeated, so an
    interrupt at any point leaves it right.

    Attributes:
        all: Every trial by its id, as are `pending`, `finished` and `imported`.
        finished: In the order of finishing, with the imported ones.
    """

    _db: Database

    def __init__(self, store: Store, federation: Federation, site: str) -> None:
        self.store, self.federation, self.site = store, federation, site
        self.all: dict[int, Record] = {}
        self.pending: dict[int, Record] = {}
        self.finished: dict[int, Record] = {}
        self.imported: dict[int, Record] = {}
        self._history = History(site, federation.plan.sign)
        self._broadcasts: dict[int, Broadcast] = {}
        self._last_revision = self._last_broadcast = 0

    def reading(self) -> AbstractContextManager[Database]:
        return self._within(self.store.reading())

    def writing(self) -> AbstractContextManager[Database]:
        return self._within(self.store.writing())

    def bind(self, db: Database) -> None:
        bind(self.store, db, self.federation, messages=("updates", "broadcasts"))

    def save(self, record: Record) -> Trial:
        self._db.execute(_SAVE, (*record, now()))
        return record.trial()

    def find(self, trial: Trial | int) -> Record:
        number = check.integer("trial", trial.id if isinstance(trial, Trial) else trial)
        if number not in self.all:
            raise ArgumentError(f"there is no trial {number}")
        return self.all[number]

    @property
    def budget(self) -> int:
        return fact(self._db, "trials")

    @property
    def spent(self) -> int:
        """The trials that count against the budget, the pending ones included."""
        return len(self.finished) - len(self.imported) + len(self.pending)

    def histories(self) -> list[History]:
        return [self._history]

    def broadcasts(self) -> dict[int, Broadcast]:
        return self._broadcasts

    def add_broadcast(self, broadcast: Broadcast) -> None:
        self._db.execute(
            "INSERT INTO broadcasts (round, vectors, time) VALUES (?, ?, ?)",
            (broadcast.round, pack(broadcast.vectors), now()),
        )

    def updates(self, round_: int) -> list[Update]:
        query = "SELECT round, vector FROM updates WHERE round = ?"
        return [self._update(*row) for row in self._db.execute(query, (round_,))]

    def add_updates(self, updates: Sequence[Update], trials: int) -> None:
        rows = [(each.round, pack(each.vector), trials, now()) for each in updates]
        self._db.executemany("INSERT INTO updates VALUES (?, ?, ?, ?)", rows)

    def sent(self) -> list[Sent]:
        rows = self._db.execute("SELECT * FROM updates ORDER BY round")
        return [Sent(self._update(*row[:2]), *row[2:]) for row in rows]

    def _update(self, round_: int, vector: bytes) -> Update:
        return self.federation.plan.round(round_).update(self.site, unpack(vector, -1))

    @contextmanager
    def _within(
        self, transaction: AbstractContextManager[Database]
    ) -> Iterator[Database]:
        with transaction as self._db:
            self._catch_up()
            yield self._db

    def _catch_up(self) -> None:
        for revision, *row in self._db.execute(
            f"SELECT revision, {_COLUMNS} FROM trials WHERE revision > ? ORDER BY 1",
            (self._last_revision,),
        ).fetchall():
            self._take_in(Record(*row))
            self._last_revision = revision
        for number, round_, content in self._db.execute(
            "SELECT id, round, vectors FROM broadcasts WHERE id > ? ORDER BY id",
            (self._last_broadcast,),
        ).fetchall():
            # The worker that stored it may have followed the earlier default.
            self.bind(self._db)
            planned = self.federation.plan.round(round_)
            self._broadcasts[round_] = planned.broadcast(
                unpack(content, *planned.shape)
            )
            self._last_broadcast = number

    def _take_in(self, record: Record) -> None:
        x = unpack(record.x, self.federation.space.dim).tolist()
        self.all[record.id] = record
        if record.state == "pending":
            self.pending[record.id] = record
            self._history.start(record.id, x)
            return
        self.pending.pop(record.id, None)
        if record.state == "abandoned":
            self._history.drop(record.id)
            return
        self.finished[record.id] = record
        self._history.finish(record.id, x, record.value)
        if record.imported:
            self.imported[record.id] = record
