"""Ask and tell at one site."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch

from fedbotorch import _checks as check
from fedbotorch._store import Database, PathLike, Store, existing, fact, now, set_facts
from fedbotorch.errors import (
    ArgumentError,
    BudgetError,
    FormatError,
    ObjectiveError,
    StorageError,
)
from fedbotorch.federation import Federation
from fedbotorch.federation.stored import bind, federation_in, pack, unpack
from fedbotorch.messages import Broadcast, Update
from fedbotorch.methods.sites import Sites
from fedbotorch.methods.steps import current_model, next_points
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.space.search_space import Params
from fedbotorch.trial import Outcome, Trial, best_of, outcome_of
from fedbotorch.tuner.imports import read_trials
from fedbotorch.tuner.records import LAYOUT, Record, Records
from fedbotorch.tuner.workers import Worker, Workers

logger = logging.getLogger("fedbotorch.tuner")


class Sent(NamedTuple):
    """An update that the site made, the trials behind it, and when (UTC, ISO 8601)."""

    update: Update
    trials: int
    time: str


class Tuner:
    """One site's side of a federation. It never waits for the server.

    Any number of threads and processes may work on one `storage`. They get different
    points, and share one budget.

    Args:
        site: Its name on the roster.
        storage: An SQLite file, made if it is missing and resumed if not. Without it
            the trials are in memory.
        trials: A budget of its own, in place of the federation's. It is stored.
        prior: An earlier campaign's `federation.prior(broadcasts)`, over the same
            space. It costs no privacy. It is not stored, so give it again to resume.
    """

    def __init__(
        self,
        federation: Federation,
        site: str,
        *,
        storage: PathLike | None = None,
        trials: int | None = None,
        prior: torch.nn.Module | None = None,
    ) -> None:
        self._federation = check.instance("federation", federation, Federation)
        self._site = check.one_of("site", site, federation._numbers)
        if trials is not None:
            trials = check.integer("trials", trials, 1, check.MAX_TRIALS)
        self._prior = _checked_prior(prior, federation.space.dim)
        self._cache: dict[str, Any] = {}
        store = Store(storage, LAYOUT)
        self._records, self._workers = Records(store, federation), Workers(store.path)
        self._asker: Worker | None = None
        with self._records.store.writing() as db:
            bind(store, db, federation)
            if (owner := fact(db, "site")) is None:
                set_facts(db, site=site, trials=federation.trials)
            elif owner != site:
                raise StorageError(f"{store} belongs to site {owner!r}, not {site!r}")
        if trials is not None:
            with self._records.writing() as db:
                _check_total(trials, len(self._records.imported))
                set_facts(db, trials=trials)

    @classmethod
    def _open(cls, path: PathLike, *, trials: int | None = None) -> Self:
        """The tuner of an existing store, which holds its federation and its site."""
        store = existing(path, LAYOUT)
        federation = federation_in(store)
        with store.reading() as db:
            site = fact(db, "site")
        return cls(federation, site, storage=path, trials=trials)

    @property
    def federation(self) -> Federation:
        """The agreement that it works under."""
        return self._federation

    @property
    def site(self) -> str:
        """Its name on the roster."""
        return self._site

    @property
    def trials(self) -> list[Trial]:
        """The finished and the imported trials, by id."""
        with self._records.reading():
            return [each.trial() for each in sorted(self._records.finished.values())]

    @property
    def pending(self) -> list[Trial]:
        """The trials that were asked for, by any worker, and not yet told."""
        with self._records.reading():
            return [each.trial() for each in sorted(self._records.pending.values())]

    @property
    def best(self) -> Trial | None:
        """The best complete trial, or None."""
        return best_of(self.trials, self._federation._sign)

    @property
    def remaining(self) -> int:
        """How many more trials `ask` will hand out."""
        with self._records.reading() as db:
            return max(0, fact(db, "trials") - self._records.spent)

    @property
    def broadcasts(self) -> list[Broadcast]:
        """The broadcasts received, by round."""
        with self._records.reading():
            held = self._records.broadcasts_in_order()
        return [replace(each, vectors=each.vectors.clone()) for each in held]

    def ask(self) -> Trial:
        """A new pending trial, away from the other pending ones.

        Raises:
            BudgetError: If no trials remain.
        """
        with self._records.writing() as db:
            if self._asker is None or self._asker.process != os.getpid():
                self._asker = self._workers.start()
            return self._start(db, self._asker.name)

    def tell(
        self,
        trial: Trial | int,
        value: Any,
        *,
        reason: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Trial:
        """Finish a trial, given as itself or by id. Repeating a call changes nothing.

        Args:
            value: Its score. None, NaN and infinity make it a failed trial.
            reason: Why it failed.
            metadata: Notes to keep with it, which JSON must be able to hold.
        """
        outcome = _told(value, reason)
        with self._records.writing() as db:
            record = self._records.find(trial)
            if record.state == "pending":
                notes = _with_notes(record.metadata, metadata)
                return self._records.save(
                    db, record.finished(outcome)._replace(metadata=notes)
                )
            if record.state == "abandoned":
                raise ArgumentError(f"trial {record.id} was abandoned; add it instead")
            if record.value != outcome.value:
                raise ArgumentError(
                    f"trial {record.id} was already told {record.value}"
                )
            return record.trial()

    def abandon(self, trial: Trial | int) -> None:
        """Drop a pending trial. It teaches the model nothing, and uses no budget."""
        with self._records.writing() as db:
            record = self._records.find(trial)
            if record.id in self._records.finished:
                raise ArgumentError(f"trial {record.id} has already finished")
            self._records.save(db, record._replace(state="abandoned"))

    def add(self, params: Mapping[str, Any], value: Any) -> Trial:
        """Import an earlier trial. It uses no budget, and stands in for an initial one.

        The same setting with the same score is imported once, so a script that adds
        its trials can be run again.
        """
        return self._import(
            [(self._federation.space._checked("params", params), value)]
        )[0]

    def add_csv(self, path: PathLike, *, value: str = "value") -> list[Trial]:
        """`add` every row of a CSV file, or none if one is wrong.

        Args:
            path: It has a column for each parameter. Other columns are ignored.
            value: The column of scores. An empty cell is a failed trial.
        """
        return self._import(read_trials(path, self._federation.space, value))

    def optimize(
        self, objective: Callable[[dict[str, Any]], Any], *, until: int | None = None
    ) -> None:
        """Ask, run and tell in turn, starting with trials that a dead worker left.

        Args:
            objective: `objective(params)` trains and returns a score. If it raises, or
                returns None, NaN or infinity, the trial fails and the run goes on.
            until: Stop when this many trials are finished or in other workers' hands,
                not counting imported ones. By default, and at most, the budget.

        Raises:
            FedBoTorchError: If all the initial trials raise. Its cause is the first
                exception.
        """
        if not callable(objective):
            check.refuse("objective", "a function of params", objective)
        until = check.MAX_TRIALS if until is None else check.integer("until", until, 0)
        with self._records.writing():
            self._workers.alive()
            worker = self._workers.start()
        first_error = None
        try:
            while trial := self._take(worker.name, until):
                outcome = outcome_of(objective, trial.params)
                self._finish(trial.id, outcome)
                if outcome.error is not None:
                    first_error = first_error or outcome.error
                    self._stop_if_broken(first_error)
        finally:
            worker.end()

    def update(self, round_: int) -> Update:
        """This round's summary of all the trials finished so far, for the server.

        It is stored, so asking again gives the same update.
        """
        round_ = self._federation._checked_round(round_)
        with self._records.writing() as db:
            query = "SELECT vector FROM updates WHERE round = ?"
            if row := db.execute(query, (round_,)).fetchone():
                return self._stored_update(round_, row[0])
            site = self._batch().without_pending()
            update = self._federation._update(site, round_)
            row = (round_, pack(update.vector), site.finished, now())
            db.execute("INSERT INTO updates VALUES (?, ?, ?, ?)", row)
            return update

    def receive(self, broadcast: Broadcast) -> None:
        """Take in a broadcast. They may come late, in any order, and twice."""
        self._federation._check_broadcast(broadcast)
        with self._records.writing() as db:
            if (held := self._records.broadcasts.get(broadcast.round)) is None:
                self._records.save_broadcast(db, broadcast)
            elif not held.vectors.equal(broadcast.vectors.cpu()):
                raise FormatError(
                    f"this site holds a different broadcast for round {held.round}. A "
                    "server that released a round twice has spent its privacy twice"
                )

    def model(self) -> SharedPriorGP:
        """The BoTorch model of the finished trials, with any shared prior.

        Its inputs are `space.encode(params)`. Its targets, `model.train_Y`, are the
        scores after `fedbotorch.models.warp`, with higher better in either direction.
        So `best_f` is `model.train_Y.max()`, not `best.value`.
        """
        with self._records.reading():
            broadcasts = self._records.broadcasts_in_order()
            return current_model(self._federation.method, self._batch(), broadcasts)

    def __repr__(self) -> str:
        return f"<Tuner: site {self._site!r}, {self._records.store}>"

    def _ask_detached(self) -> Trial:
        """`ask` for a program that outlives this one. `optimize` never resumes it."""
        with self._records.writing() as db:
            return self._start(db, None)

    def _sent(self) -> list[Sent]:
        """Every update that this site has made, exactly."""
        with self._records.reading() as db:
            rows = db.execute("SELECT * FROM updates ORDER BY round").fetchall()
        return [Sent(self._stored_update(*row[:2]), *row[2:]) for row in rows]

    def _stored_update(self, round_: int, content: bytes) -> Update:
        return Update(
            site=self._site,
            round=round_,
            vector=unpack(content, -1),
            fingerprint=self._federation.fingerprint,
        )

    def _batch(self) -> Sites:
        X, Y, pending = self._records.tensors()
        return self._federation._site(
            self._site, X, Y, self._cache, pending=pending, prior=self._prior
        )

    def _start(self, db: Database, worker: str | None) -> Trial:
        records, federation = self._records, self._federation
        if records.spent >= (budget := fact(db, "trials")):
            raise BudgetError(
                f"site {self._site!r} has used its {budget} trials, of which "
                f"{len(records.pending)} are pending. Tuner(trials=) raises the budget"
            )
        broadcasts = records.broadcasts_in_order()
        X, (source,) = next_points(federation.method, self._batch(), broadcasts)
        (params,) = federation.space._decode(X)
        notes = json.dumps({"source": source})
        record = Record(len(records.all), pack(X), json.dumps(params), notes)
        return records.save(db, record._replace(worker=worker))

    def _take(self, worker: str, until: int) -> Trial | None:
        """The next trial for `optimize`: a dead worker's, or else a new one."""
        records = self._records
        with records.writing() as db:
            orphans = [each for each in records.pending.values() if each.worker]
            alive = self._workers.alive() if orphans else set()
            orphans = [each for each in orphans if each.worker not in alive]
            if records.spent - len(orphans) >= min(until, fact(db, "trials")):
                return None
            if orphans:
                return records.save(db, min(orphans)._replace(worker=worker))
            return self._start(db, worker)

    def _finish(self, number: int, outcome: Outcome) -> None:
        with self._records.writing() as db:
            # Someone may have told or abandoned it meanwhile.
            if record := self._records.pending.get(number):
                self._records.save(db, record.finished(outcome))
        if outcome.error is not None:
            logger.info("trial %d failed", number, exc_info=outcome.error)

    def _stop_if_broken(self, error: Exception) -> None:
        with self._records.reading() as db:
            own = [
                each for each in self._records.finished.values() if not each.imported
            ]
            initial = min(self._federation.initial, fact(db, "trials"))
        if len(own) >= initial and all(each.raised for each in own):
            raise ObjectiveError(
                f"the objective raised in every initial trial of site {self._site!r}, "
                f"first {own[0].reason}",
                result=self.trials,
            ) from error

    def _import(self, trials: Sequence[tuple[Params, Any]]) -> list[Trial]:
        records, imported = self._records, []
        X = self._federation.space._encode([params for params, _ in trials])
        notes = json.dumps({"source": "imported"})
        with records.writing() as db:
            known = {
                (each.params, each.value): each for each in records.imported.values()
            }
            first_id = len(records.all) - len(known)
            for x, (params, value) in zip(X, trials, strict=True):
                record = Record(
                    first_id + len(known), pack(x), json.dumps(params), notes, True
                )
                record = record.finished(_told(value, None))
                if known.setdefault((record.params, record.value), record) is record:
                    records.save(db, record)
                imported.append(known[record.params, record.value].trial())
            _check_total(fact(db, "trials"), len(known))
        return imported


def _told(value: Any, reason: str | None) -> Outcome:
    outcome = outcome_of(lambda: value)
    if outcome.error is not None:
        check.refuse("value", "one number, or None for a failed trial", value)
    if reason is None:
        return outcome
    if outcome.value is not None:
        check.refuse("reason", "left out unless the trial failed", reason)
    return Outcome(None, check.instance("reason", reason, str))


def _with_notes(stored: str, metadata: Mapping[str, Any] | None) -> str:
    if metadata is None:
        return stored
    try:
        return json.dumps(
            {**json.loads(stored), **metadata}, default=lambda v: v.tolist()
        )
    except (TypeError, ValueError, AttributeError, RecursionError):
        check.refuse("metadata", "a dict that JSON can hold", metadata)


def _check_total(budget: int, imported: int) -> None:
    check.integer(
        "the budget plus the imported trials", budget + imported, high=check.MAX_TRIALS
    )


def _checked_prior(prior: Any, dim: int) -> Any:
    if prior is not None:
        check.instance("prior", prior, torch.nn.Module)
        probe = torch.full((2, dim), 0.5, dtype=torch.float64)
        try:
            check.tensor("prior(X), for 2 points,", prior(probe), (2,))
        except (ArgumentError, RuntimeError) as error:
            raise ArgumentError(f"prior does not fit this space: {error}") from error
    return prior
