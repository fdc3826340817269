"""A site's store, and the copy in memory that follows it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.federation.stored import bind
from fedbotorch.formats.store import Database, Store, fact, now
from fedbotorch.formats.tensors import pack, unpack
from fedbotorch.messages import Broadcast, Envelope, Update
from fedbotorch.site import History, Storage
from fedbotorch.space.search_space import Params
from fedbotorch.trial import Trial
from fedbotorch.tuner.outbox import envelopes_in
from fedbotorch.tuner.rows import COLUMNS, Record, save
from fedbotorch.tuner.spending import Spending


class Sent(NamedTuple):
    """What the site made for the server, and when (UTC, ISO 8601).

    Attributes:
        trials: Those behind it, unless it is sealed.
    """

    update: Update | Envelope
    trials: int | None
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
        self.goal = federation.plan.goal
        self.all: dict[int, Record] = {}
        self.pending: dict[int, Record] = {}
        self.finished: dict[int, Record] = {}
        self.imported: dict[int, Record] = {}
        self._history = History(site, *self.goal.widths)
        self._broadcasts: dict[int, Broadcast] = {}
        self._last_revision = self._last_broadcast = 0

    def reading(self) -> AbstractContextManager[Database]:
        return self._within(self.store.reading())

    def writing(self) -> AbstractContextManager[Database]:
        return self._within(self.store.writing())

    def bind(self, db: Database) -> None:
        bind(self.store, db, self.federation, messages=("updates", "broadcasts"))

    def save(self, record: Record) -> Trial:
        if record != self.all.get(record.id):
            save(self._db, record)
        return record.trial(self.goal)

    def trials(self, records: Mapping[int, Record]) -> list[Trial]:
        return [each.trial(self.goal) for each in sorted(records.values())]

    def find(self, trial: Trial | int) -> Record:
        number = check.integer("trial", trial.id if isinstance(trial, Trial) else trial)
        if number not in self.all:
            raise ArgumentError(f"there is no trial {number}")
        return self.all[number]

    @property
    def budget(self) -> int:
        return fact(self._db, "trials")

    @property
    def spending(self) -> Spending:
        return Spending.of(self.goal, self.budget, self.all.values())

    def queue(self) -> list[Params]:
        rows = self._db.execute("SELECT params FROM queue ORDER BY id")
        return [json.loads(text) for (text,) in rows]

    def enqueue(self, params: Params) -> None:
        check.integer(
            "the queue's length", len(self.queue()) + 1, high=check.MAX_TRIALS
        )
        self._db.execute("INSERT INTO queue (params) VALUES (?)", (json.dumps(params),))

    def dequeue(self) -> None:
        self._db.execute("DELETE FROM queue WHERE id = (SELECT min(id) FROM queue)")

    def histories(self) -> list[History]:
        return [self._history]

    def broadcasts(self) -> dict[int, Broadcast]:
        return self._broadcasts

    def add_broadcast(self, broadcast: Broadcast) -> None:
        signed = broadcast.to_json() if broadcast.answers else None
        self._db.execute(
            "INSERT INTO broadcasts (round, vectors, time, signed) VALUES (?, ?, ?, ?)",
            (broadcast.round, pack(broadcast.vectors), now(), signed),
        )

    def updates(self, round_: int) -> list[Update]:
        query = "SELECT round, vector FROM updates WHERE round = ?"
        return [self._update(*row) for row in self._db.execute(query, (round_,))]

    def add_updates(self, updates: Sequence[Update], trials: int) -> None:
        rows = [(each.round, pack(each.vector), trials, now()) for each in updates]
        self._db.executemany("INSERT INTO updates VALUES (?, ?, ?, ?)", rows)

    def sent(self) -> list[Sent]:
        if self.federation.secure is not None:
            return [Sent(each, None, time) for each, time in envelopes_in(self._db)]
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
            f"SELECT revision, {COLUMNS} FROM trials WHERE revision > ? ORDER BY 1",
            (self._last_revision,),
        ).fetchall():
            self._take_in(Record(*row))
            self._last_revision = revision
        for number, round_, content, signed in self._db.execute(
            "SELECT id, round, vectors, signed FROM broadcasts WHERE id > ? ORDER BY 1",
            (self._last_broadcast,),
        ).fetchall():
            # The worker that stored it may have followed the earlier default.
            self.bind(self._db)
            planned = self.federation.plan.round(round_)
            self._broadcasts[round_] = (
                Broadcast.from_json(signed)
                if signed
                else planned.broadcast(unpack(content, *planned.shape))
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
            self._history.abandon(record.id, x)
            return
        self.finished[record.id] = record
        self._history.finish(record.id, x, self.goal.measurement(record.outcome()))
        if record.imported:
            self.imported[record.id] = record
