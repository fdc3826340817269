"""Ask and tell at one site."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.errors import StorageError
from fedbotorch.federation import Federation
from fedbotorch.federation.aims import checked_wish
from fedbotorch.federation.stored import federation_in
from fedbotorch.formats.store import PathLike, Store, existing, fact, set_facts
from fedbotorch.messages import Broadcast, Envelope, Update
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure.keys import Key
from fedbotorch.site import Site
from fedbotorch.trial import Trial
from fedbotorch.tuner import imports, loop
from fedbotorch.tuner.csv_trials import read_trials
from fedbotorch.tuner.outbox import Outbox, require_key
from fedbotorch.tuner.records import Records, Sent
from fedbotorch.tuner.rows import LAYOUT
from fedbotorch.tuner.status import due, status
from fedbotorch.tuner.workers import Worker, Workers


@on_cpu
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
        key: Its secret key, which a secure sum requires. `storage` remembers the
            key's file, if it has one, and never the secret.
        ledger: Its own, in a secure sum. Each envelope is charged to it first, and
            `storage` remembers it.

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
        key: Key | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        self._site = Site(federation, prior)
        federation.plan.site(site)
        if trials is not None:
            trials = check.integer("trials", trials, 1, check.MAX_TRIALS)
        store = Store(storage, LAYOUT)
        self._records = Records(store, federation, site)
        self._outbox = Outbox(store, federation, site, key, ledger)
        if store.path is None or not store.path.exists():
            require_key(federation, site, key)
        self._workers = Workers(store.path)
        self._asker: Worker | None = None
        with store.opening() as db:
            self._records.bind(db)
            if (owner := fact(db, "site")) is None:
                set_facts(db, site=site, trials=federation.trials)
            elif owner != site:
                raise StorageError(f"{store} belongs to site {owner!r}, not {site!r}")
            self._outbox.attach(db)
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
            return self._records.trials(self._records.finished)

    @property
    def pending(self) -> list[Trial]:
        """The trials that were asked for, by any worker, and not yet told."""
        with self._records.reading():
            return self._records.trials(self._records.pending)

    @property
    def best(self) -> Trial | None:
        """The best complete trial that meets the limits, or None."""
        return self._records.goal.best(self.trials)

    @property
    def front(self) -> list[Trial]:
        """The complete trials that meet the limits and that no other beats, by id."""
        return self._records.goal.front(self.trials)

    @property
    def remaining(self) -> int:
        """How many more full trainings it can pay for, after the pending ones."""
        with self._records.reading():
            return self._records.spending.remaining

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
            return self._start(self._asker.name)

    def enqueue(self, params: Mapping[str, Any]) -> None:
        """Store a setting to try next, after any starts and those enqueued before.

        Args:
            params: It may be partial. The rest is then chosen to suit it.
        """
        params = checked_wish(self.federation.space, "params", params)
        with self._records.writing():
            self._records.enqueue(params)

    def report(self, trial: Trial | int, step: int, value: Any) -> bool:
        """Store the score after a step. Repeating a call changes nothing.

        Args:
            step: From 1 to the federation's `steps`, in order.
            value: As for `tell`.

        Returns:
            Whether to go on. If not, the trial is finished and needs no `tell`.
        """
        with self._records.writing():
            self._records.save(
                record := self._records.find(trial).reported(step, value)
            )
        return record.goes_on_after(step)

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
            value: Its score, or a dict of metrics that has it under `"value"`.
                None, NaN and infinity make it a failed trial.
            reason: Why it failed.
            metadata: Notes to keep with it, which JSON must be able to hold.
        """
        with self._records.writing():
            record, goal = self._records.find(trial), self._records.goal
            return self._records.save(record.told(goal, value, reason, metadata))

    def abandon(self, trial: Trial | int) -> None:
        """Drop a pending trial. It teaches nothing, and costs only reported steps."""
        with self._records.writing():
            self._records.save(self._records.find(trial).abandoned())

    def add(self, params: Mapping[str, Any], value: Any) -> Trial:
        """Import an earlier trial. It uses no budget, and stands in for an initial one.

        The same setting with the same score is imported once, so a script that adds
        its trials can be run again.
        """
        params = self.federation.space.checked("params", params)
        return imports.save(self._records, [(params, value)])[0]

    def add_csv(self, path: PathLike, *, value: str = "value") -> list[Trial]:
        """`add` every row of a CSV file, or none if one is wrong.

        It reads the exports of `to_csv`, Optuna, Ray Tune, MLflow and scikit-learn too.
        Rows whose state says that they did not finish are skipped, and that is logged.

        Args:
            path: It has a column for each parameter, and for each metric that is an
                objective or has a limit. Other columns are ignored.
            value: The column of scores. An empty cell is a failed trial.
        """
        trials = read_trials(path, self.federation, value)
        return imports.save(self._records, trials)

    def optimize(
        self, objective: loop.Objective, *, until: float | None = None
    ) -> None:
        """Ask, run and tell in turn, starting with trials that a dead worker left.

        Args:
            objective: `objective(params)` trains and returns a score. If it raises, or
                returns None, NaN or infinity, the trial fails and the run goes on. It
                may give a dict of metrics, and with `steps` yield after each step.
            until: Stop when this many trials are finished or in other workers' hands,
                not counting imported ones. With `steps`, their cost in full trainings.
                By default, and at most, the budget.

        Raises:
            FedBoTorchError: If all the initial trials raise. Its cause is the first
                exception.
        """
        if not callable(objective):
            check.refuse("objective", "a function of params", objective)
        if until is None:
            until = check.MAX_TRIALS
        elif not self.federation.steps:
            until = check.integer("until", until, 0)
        elif check.finite("until", until) < 0:
            check.refuse("until", "at least 0", until)
        loop.run(
            self._site, self._records, self._workers, objective, check.plain(until)
        )

    def update(self, round_: int) -> Update | Envelope:
        """This round's summary of all the trials finished so far, for the server.

        It is stored, so asking again gives the same update. In a secure sum it is a
        sealed `Envelope`.

        Raises:
            BudgetError: If an envelope would pass the cap of the site's ledger.
        """

        def plain() -> Update:
            return self._site.updates(self._records, round_)[0]

        with self._records.writing() as db:
            self._records.bind(db)
            if self.federation.secure is None:
                return plain()
            return self._outbox.seal(db, round_, plain)

    def seal(self, update: Update) -> Envelope:
        """`update`, for one that `Federation.update` made from your own loop.

        A round's first envelope is final: a later call gives that one again.
        """
        self._outbox.check_own(update)
        with self._records.writing() as db:
            return self._outbox.seal(db, update.round, lambda: update)

    def receive(self, broadcast: Broadcast) -> None:
        """Take in a broadcast. They may come late, in any order, and twice.

        That of a secure sum is checked against the holders' signatures. One that is
        too long to be honest is logged and set aside.
        """
        broadcast = self.federation.checked(broadcast)
        with self._records.writing() as db:
            self._records.bind(db)
            self._site.receive(self._records, broadcast)

    def model(self) -> SharedPriorGP:
        """The BoTorch model of the finished trials, with any shared prior.

        Its inputs are `space.encode(params)`. Its targets, `model.train_Y`, are the
        scores after `fedbotorch.models.warp`, with higher better in either direction.
        So `best_f` is `model.train_Y.max()`, not `best.value`. With limits or several
        objectives, the scores are each trial's standing in all of them together.
        """
        with self._records.reading():
            return self._site.model(self._records)

    def diagnostics(self) -> dict[str, Any]:
        """Whether sharing pays here. It is not private, so keep it at the site.

        Returns:
            `trust`: from 0 to 1, how surely the broadcasts show related sites.
            `agreement`: from -1 to 1, their rank correlation with this site's trials.
            `importance`: each parameter's share of the effects in the site's model.
            `early_scores`: by step, their expected correlation with the final ones.
            `due`: the rounds whose updates should be made now.
            What cannot be said yet is None or empty.
        """
        with self._records.reading():
            rounds = due(status(self._records))
            return self._site.diagnostics(self._records) | {"due": rounds}

    def status(self) -> dict[str, Any]:
        """What `site status` shows: its counts, its rounds, and `why_no_best`."""
        with self._records.reading():
            return status(self._records)

    def ask_detached(self) -> Trial:
        """`ask` for a program that outlives this one. `optimize` never resumes it."""
        with self._records.writing():
            return self._start(None)

    def sent(self) -> list[Sent]:
        """Every update that this site has made, exactly."""
        with self._records.reading():
            return self._records.sent()

    def ledger(self) -> Ledger | None:
        """The ledger that its envelopes are charged to."""
        with self._records.writing() as db:
            return self._outbox.ledger(db)

    def _start(self, worker: str | None) -> Trial:
        record = loop.start_trial(self._site, self._records, worker)
        return record.trial(self._records.goal)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for a process pool, is one more worker on the same file."""
        if (path := self._records.store.path) is None:
            raise StorageError("a Tuner needs a storage file to be copied or pickled")
        reopen = partial(type(self), storage=path, prior=self._site.prior)
        return reopen, (self.federation, self.site)

    def __repr__(self) -> str:
        return f"<Tuner: site {self.site!r}, {self._records.store}>"
