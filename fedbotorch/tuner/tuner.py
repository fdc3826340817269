"""Ask and tell at one site."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, StorageError
from fedbotorch.federation import Federation
from fedbotorch.federation.stored import federation_in
from fedbotorch.formats.store import PathLike, Store, existing, fact, set_facts
from fedbotorch.messages import Broadcast, Update
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.site import Site
from fedbotorch.trial import Trial, best_of, told
from fedbotorch.tuner import imports, loop
from fedbotorch.tuner.records import LAYOUT, Records, Sent
from fedbotorch.tuner.workers import Worker, Workers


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

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, ["oslo"], trials=10, privacy=None)
        >>> tuner = fb.Tuner(federation, "oslo")
        >>> trial = tuner.ask()
        >>> tuner.tell(trial, (trial.params["x"] - 0.3) ** 2).state
        'complete'
        >>> tuner.optimize(lambda params: (params["x"] - 0.3) ** 2)
        >>> round(tuner.best.params["x"], 1), tuner.remaining
        (0.3, 0)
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
        self._site = Site(federation, prior)
        federation.plan.site(site)
        if trials is not None:
            trials = check.integer("trials", trials, 1, check.MAX_TRIALS)
        store = Store(storage, LAYOUT)
        self._records = Records(store, federation, site)
        self._workers = Workers(store.path)
        self._asker: Worker | None = None
        with store.opening() as db:
            self._records.bind(db)
            if (owner := fact(db, "site")) is None:
                set_facts(db, site=site, trials=federation.trials)
            elif owner != site:
                raise StorageError(f"{store} belongs to site {owner!r}, not {site!r}")
        if trials is not None:
            with self._records.writing() as db:
                imports.check_total(trials, len(self._records.imported))
                set_facts(db, trials=trials)

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """The tuner of an existing store, which holds its federation and its site."""
        store = existing(path, LAYOUT)
        federation = federation_in(store)
        with store.reading() as db:
            site = fact(db, "site")
        return cls(federation, site, storage=path)

    @property
    def federation(self) -> Federation:
        """The agreement that it works under."""
        return self._site.federation

    @property
    def site(self) -> str:
        """Its name on the roster."""
        return self._records.site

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
        return best_of(self.trials, self.federation.plan.sign)

    @property
    def remaining(self) -> int:
        """How many more trials `ask` will hand out."""
        with self._records.reading():
            return max(0, self._records.budget - self._records.spent)

    @property
    def broadcasts(self) -> list[Broadcast]:
        """The broadcasts received, by round."""
        with self._records.reading():
            held = sorted(self._records.broadcasts().items())
        return [replace(each, vectors=each.vectors.clone()) for _, each in held]

    def ask(self) -> Trial:
        """A new pending trial, away from the other pending ones.

        Raises:
            BudgetError: If no trials remain.
        """
        with self._records.writing():
            if self._asker is None or self._asker.process != os.getpid():
                self._asker = self._workers.start()
            return loop.start_trial(self._site, self._records, self._asker.name)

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
        outcome = told(value, reason)
        with self._records.writing():
            record = self._records.find(trial)
            if record.state == "pending":
                return self._records.save(record.finished(outcome).noted(metadata))
            if record.state == "abandoned":
                raise ArgumentError(
                    f"trial {record.id} was abandoned; `add` can import its result"
                )
            if record.value != outcome.value:
                earlier = "that it failed" if record.value is None else record.value
                raise ArgumentError(f"trial {record.id} was already told {earlier}")
            return record.trial()

    def abandon(self, trial: Trial | int) -> None:
        """Drop a pending trial. It teaches the model nothing, and uses no budget."""
        with self._records.writing():
            record = self._records.find(trial)
            if record.id in self._records.finished:
                raise ArgumentError(f"trial {record.id} has already finished")
            self._records.save(record._replace(state="abandoned"))

    def add(self, params: Mapping[str, Any], value: Any) -> Trial:
        """Import an earlier trial. It uses no budget, and stands in for an initial one.

        The same setting with the same score is imported once, so a script that adds
        its trials can be run again.
        """
        params = self.federation.space.checked("params", params)
        return imports.save(self._records, [(params, value)])[0]

    def add_csv(self, path: PathLike, *, value: str = "value") -> list[Trial]:
        """`add` every row of a CSV file, or none if one is wrong.

        Args:
            path: It has a column for each parameter. Other columns are ignored.
            value: The column of scores. An empty cell is a failed trial.
        """
        trials = imports.read_trials(path, self.federation.space, value)
        return imports.save(self._records, trials)

    def optimize(self, objective: loop.Objective, *, until: int | None = None) -> None:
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
        loop.run(self._site, self._records, self._workers, objective, until)

    def update(self, round_: int) -> Update:
        """This round's summary of all the trials finished so far, for the server.

        It is stored, so asking again gives the same update.
        """
        with self._records.writing() as db:
            self._records.bind(db)
            return self._site.updates(self._records, round_)[0]

    def receive(self, broadcast: Broadcast) -> None:
        """Take in a broadcast. They may come late, in any order, and twice."""
        broadcast = self.federation.checked(broadcast)
        with self._records.writing() as db:
            self._records.bind(db)
            self._site.receive(self._records, broadcast)

    def model(self) -> SharedPriorGP:
        """The BoTorch model of the finished trials, with any shared prior.

        Its inputs are `space.encode(params)`. Its targets, `model.train_Y`, are the
        scores after `fedbotorch.models.warp`, with higher better in either direction.
        So `best_f` is `model.train_Y.max()`, not `best.value`.
        """
        with self._records.reading():
            return self._site.model(self._records)

    def ask_detached(self) -> Trial:
        """`ask` for a program that outlives this one. `optimize` never resumes it."""
        with self._records.writing():
            return loop.start_trial(self._site, self._records, None)

    def sent(self) -> list[Sent]:
        """Every update that this site has made, exactly."""
        with self._records.reading():
            return self._records.sent()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for a process pool, is one more worker on the same file."""
        if (path := self._records.store.path) is None:
            raise StorageError("a Tuner needs a storage file to be copied or pickled")
        reopen = partial(type(self), storage=path, prior=self._site.prior)
        return reopen, (self.federation, self.site)

    def __repr__(self) -> str:
        return f"<Tuner: site {self.site!r}, {self._records.store}>"
