"""A site's store, and the copy in memory that follows it."""

import json
import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor

from fedbotorch import _checks as check
from fedbotorch._store import Database, Layout, Store, now
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.federation.stored import unpack
from fedbotorch.messages import Broadcast
from fedbotorch.trial import Outcome, Trial

# Each change to a trial takes the next `revision`. A worker thus reads only what is
# new, and since a finished trial never changes, all see one order of finishing.
LAYOUT = Layout(
    kind="tuner store",
    version=1,
    tables="""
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
    """,
)


class Record(NamedTuple):
    """A row of `trials`.

    Attributes:
        x: The exact point that was suggested. Encoding `params` differs by rounding.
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


class Records:
    """The attributes are current inside `reading` and `writing`.

    They only ever take in what was committed, by steps that can be repeated, so an
    interrupt at any point leaves them right.

    Attributes:
        all: Every trial by its id, as are `pending`, `finished` and `imported`.
        finished: In the order of finishing, with the imported ones.
        broadcasts: By round.
    """

    def __init__(self, store: Store, federation: Federation) -> None:
        self.store, self.federation = store, federation
        self.all: dict[int, Record] = {}
        self.pending: dict[int, Record] = {}
        self.finished: dict[int, Record] = {}
        self.imported: dict[int, Record] = {}
        self.broadcasts: dict[int, Broadcast] = {}
        self._points_and_scores: dict[int, bytes] = {}
        self._last_revision = self._last_broadcast = 0

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self.store.reading() as db:
            self._catch_up(db)
            yield db

    @contextmanager
    def writing(self) -> Iterator[Database]:
        with self.store.writing() as db:
            self._catch_up(db)
            yield db

    @staticmethod
    def save(db: Database, record: Record) -> Trial:
        db.execute(_SAVE, (*record, now()))
        return record.trial()

    def find(self, trial: Trial | int) -> Record:
        number = check.integer("trial", trial.id if isinstance(trial, Trial) else trial)
        if number not in self.all:
            raise ArgumentError(f"there is no trial {number}")
        return self.all[number]

    @property
    def spent(self) -> int:
        """The trials that count against the budget, the pending ones included."""
        return len(self.finished) - len(self.imported) + len(self.pending)

    def tensors(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The finished points, `n x d`, their scores, `n`, and `1 x p x d` pending."""
        dim = self.federation.space.dim
        rows = unpack(b"".join(self._points_and_scores.values()), -1, dim + 1)
        waiting = b"".join(self.pending[number].x for number in sorted(self.pending))
        pending = unpack(waiting, 1, -1, dim) if waiting else None
        return rows[:, :dim].contiguous(), rows[:, dim].contiguous(), pending

    def broadcasts_in_order(self) -> list[Broadcast]:
        return [self.broadcasts[round_] for round_ in sorted(self.broadcasts)]

    def _catch_up(self, db: Database) -> None:
        federation = self.federation
        for revision, *row in db.execute(
            f"SELECT revision, {_COLUMNS} FROM trials WHERE revision > ? ORDER BY 1",
            (self._last_revision,),
        ).fetchall():
            self._take_in(Record(*row))
            self._last_revision = revision
        for number, round_, content in db.execute(
            "SELECT id, round, vectors FROM broadcasts WHERE id > ? ORDER BY id",
            (self._last_broadcast,),
        ).fetchall():
            vectors = unpack(content, *federation._broadcast_shape)
            self.broadcasts[round_] = federation._broadcast(round_, vectors)
            self._last_broadcast = number

    def _take_in(self, record: Record) -> None:
        self.all[record.id] = record
        if record.state == "pending":
            self.pending[record.id] = record
            return
        self.pending.pop(record.id, None)
        if record.state == "abandoned":
            return
        self.finished[record.id] = record
        if record.imported:
            self.imported[record.id] = record
        score = self.federation._sign * (
            math.nan if record.value is None else record.value
        )
        self._points_and_scores[record.id] = record.x + struct.pack("<d", score)
