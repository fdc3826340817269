"""A site's steps: the method's, as a batch of one, on the site's records."""

import json
from typing import Any, NamedTuple

import torch

from fedbotorch import _checks as check
from fedbotorch._store import Database, fact, now
from fedbotorch.errors import ArgumentError, BudgetError
from fedbotorch.federation.stored import pack, unpack
from fedbotorch.messages import Broadcast, Update
from fedbotorch.methods.sites import Sites
from fedbotorch.methods.steps import current_model, next_points
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.trial import Trial
from fedbotorch.tuner.records import Record, Records


class Sent(NamedTuple):
    """An update that the site made, the trials behind it, and when (UTC, ISO 8601)."""

    update: Update
    trials: int
    time: str


class Site:
    """Call its methods inside a transaction of `records`, which gives `db`."""

    def __init__(
        self, records: Records, name: str, prior: torch.nn.Module | None
    ) -> None:
        self.records, self.name, self.prior = records, name, prior
        self._federation = records.federation
        self._cache: dict[str, Any] = {}

    def start_trial(self, db: Database, worker: str | None) -> Trial:
        records = self.records
        if records.spent >= (budget := fact(db, "trials")):
            raise BudgetError(
                f"site {self.name!r} has used its {budget} trials, of which "
                f"{len(records.pending)} are pending. Tuner(trials=) raises the budget"
            )
        X, (source,) = next_points(
            self._federation.method, self._batch(), records.broadcasts_in_order()
        )
        (params,) = self._federation.space._decode(X)
        notes = json.dumps({"source": source})
        record = Record(len(records.all), pack(X), json.dumps(params), notes)
        return records.save(db, record._replace(worker=worker))

    def model(self) -> SharedPriorGP:
        broadcasts = self.records.broadcasts_in_order()
        return current_model(self._federation.method, self._batch(), broadcasts)

    def update(self, db: Database, round_: int) -> Update:
        query = "SELECT vector FROM updates WHERE round = ?"
        if row := db.execute(query, (round_,)).fetchone():
            return self._stored_update(round_, row[0])
        batch = self._batch().without_pending()
        update = self._federation._update(batch, round_)
        row = (round_, pack(update.vector), batch.finished, now())
        db.execute("INSERT INTO updates VALUES (?, ?, ?, ?)", row)
        return update

    def sent(self, db: Database) -> list[Sent]:
        rows = db.execute("SELECT * FROM updates ORDER BY round").fetchall()
        return [Sent(self._stored_update(*row[:2]), *row[2:]) for row in rows]

    def receive(self, db: Database, broadcast: Broadcast) -> None:
        if (held := self.records.broadcasts.get(broadcast.round)) is None:
            db.execute(
                "INSERT INTO broadcasts (round, vectors, time) VALUES (?, ?, ?)",
                (broadcast.round, pack(broadcast.vectors), now()),
            )
        else:
            broadcast._check_repeats(held)

    def _stored_update(self, round_: int, content: bytes) -> Update:
        return Update(
            site=self.name,
            round=round_,
            vector=unpack(content, -1),
            fingerprint=self._federation.fingerprint,
        )

    def _batch(self) -> Sites:
        X, Y, pending = self.records.tensors()
        return self._federation._site(
            self.name, X, Y, self._cache, pending=pending, prior=self.prior
        )


def check_prior(prior: torch.nn.Module, dim: int) -> None:
    check.instance("prior", prior, torch.nn.Module)
    probe = torch.full((2, dim), 0.5, dtype=torch.float64)
    try:
        check.tensor("prior(X), for 2 points,", prior(probe), (2,))
    except (ArgumentError, RuntimeError) as error:
        raise ArgumentError(f"prior does not fit this space: {error}") from error
