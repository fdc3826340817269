"""Ask and tell at one site."""

import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import torch
from botorch.models.model import Model

from fedbotorch import checks as check
from fedbotorch.board import Board, BoardSync, SyncStatus
from fedbotorch.board.board import as_board
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError, StorageError
from fedbotorch.estimate import Estimate
from fedbotorch.federation import Federation
from fedbotorch.federation.arguments import checked_fixed_params
from fedbotorch.federation.rounds import Round
from fedbotorch.federation.stored import bind, federation_in
from fedbotorch.formats.store import PathLike, Store, existing, fact, set_facts
from fedbotorch.messages import Ballot, Broadcast, Envelope, Update
from fedbotorch.optimizers import Optimizer
from fedbotorch.privacy.ledger import Ledger, ledger_status
from fedbotorch.schedulers import Scheduler
from fedbotorch.secure.keys import Key
from fedbotorch.site import SiteEngine
from fedbotorch.site.outbox import Outbox, check_credentials, check_due, check_open
from fedbotorch.trials import Trial
from fedbotorch.tuner.csv_trials import read_trials
from fedbotorch.tuner.dispatch import Dispatcher
from fedbotorch.tuner.layout import LAYOUT, rounds_done
from fedbotorch.tuner.loop import Loop, Objective
from fedbotorch.tuner.mailbox import Mailbox, Sent
from fedbotorch.tuner.status import status
from fedbotorch.tuner.storage import Params, SQLiteStorage, as_trials
from fedbotorch.tuner.voting import Voting
from fedbotorch.tuner.workers import Worker, Workers

_POLL_SECONDS = 0.2


@on_cpu
class Tuner:
    """One site's side of a federation. It never waits for another site.

    Any number of threads and processes may work on one `storage`. They get different
    points, and share one budget. The store does not keep `board`, `optimizer`,
    `scheduler` or `prior`, so give those again when you resume.

    Threads may also share one `Tuner`, and one with a `storage` can be pickled for a
    process pool. Each worker locks an empty file `STORE-worker-…` beside the store. The
    operating system drops the lock when the process ends, which shows that it is dead.

    Args:
        site: Its name on the roster.
        storage: An SQLite file, made if it is missing and resumed if not. Without it
            the trials are in memory.
        board: The folder, fsspec URL or `Board` that the sites share. The tuner reads
            it before each suggestion, and publishes its ballot there once that is due.
        trials: A budget of its own, in place of the federation's. It is stored.
        optimizer: Chooses its settings, in place of the method's usual one.
        scheduler: Stops its trials early, in place of `SuccessiveHalving`.
        prior: An earlier campaign's `federation.prior(broadcasts)`, over the same
            space. It costs no privacy.
        key: Its secret key, if the federation lists keys. `storage` remembers the
            key's file, if it has one, and never the secret.
        ledger: The site's own ledger. Each update is charged to it first, and `storage`
            remembers it. Without one, a tuner with a `storage` or a `board` charges
            `Ledger.default(site)`.
        device: Where the optimizer fits and scores its models, such as `"cuda"`. It
            needs float64. The objective keeps your default device, and messages
            and `model` stay on the CPU. It is not stored.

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
        board: Board | PathLike | None = None,
        trials: int | None = None,
        optimizer: Optimizer | None = None,
        scheduler: Scheduler | None = None,
        prior: torch.nn.Module | None = None,
        key: Key | None = None,
        ledger: Ledger | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        engine = SiteEngine(federation, prior, optimizer, scheduler, device)
        self._engine = engine
        federation.checked_site(site)
        if trials is not None:
            trials = check.integer("trials", trials, 1, check.MAX_TRIALS)
        store = Store(storage, LAYOUT)
        self._storage = SQLiteStorage(
            store, site, federation.objective, federation.schedule, engine.scheduler
        )
        self._mailbox = Mailbox(federation, site)
        self._outbox = Outbox(store, federation, site, key, ledger, board is not None)
        self._voting = Voting(engine, self._storage, self._mailbox, self._outbox)
        self._sync = None
        if board is not None:
            calls = self.receive, self._voting.ballot
            self._sync = BoardSync(
                as_board(board, federation), federation, site, *calls
            )
        is_new = store.path is None or not store.path.exists()
        check_credentials(federation, site, key, ledger, is_new=is_new)
        self._workers = Workers(store.path)
        self._dispatcher = Dispatcher(
            engine, self._storage, self._mailbox, self._workers
        )
        self._asker: Worker | None = None
        with store.opening() as db:
            bind(store, db, federation)
            if (owner := fact(db, "site")) is None:
                set_facts(
                    db, site=site, trials=federation.trials, id=secrets.token_hex(16)
                )
            elif owner != site:
                raise StorageError(f"{store} belongs to site {owner!r}, not {site!r}")
            self._outbox.attach(db)
        if trials is not None:
            with self._storage.writing():
                self._storage.set_budget(trials)

    @classmethod
    def open(cls, path: PathLike, **options: Any) -> Self:
        """Open an existing store, which holds its federation and its site's name."""
        store = existing(path, LAYOUT)
        federation = federation_in(store)
        with store.reading() as db:
            site = fact(db, "site")
        return cls(federation, site, storage=path, **options)

    @property
    def federation(self) -> Federation:
        """The agreement that it works under."""
        return self._engine.federation

    @property
    def site(self) -> str:
        """Its name on the roster."""
        return self._storage.site

    @property
    def trials(self) -> list[Trial]:
        """The finished and the imported trials, by id."""
        with self._storage.reading():
            return as_trials(self._storage.finished)

    @property
    def pending(self) -> list[Trial]:
        """The trials that were asked for, by any worker, and not yet told."""
        with self._storage.reading():
            return as_trials(self._storage.pending)

    @property
    def best(self) -> Trial | None:
        """The best complete trial that meets the limits, or None.

        Repeats of one setting are judged by their mean, and this is the best of them.
        """
        return self.federation.objective.best(self.trials)

    @property
    def front(self) -> list[Trial]:
        """The complete trials that meet the limits and are on the Pareto front."""
        return self.federation.objective.front(self.trials)

    @property
    def remaining(self) -> int:
        """How many more full trainings it can pay for, after the pending ones."""
        with self._storage.reading():
            return self._storage.remaining

    @property
    def broadcasts(self) -> list[Broadcast]:
        """The broadcasts received, by round. Ballots all gather in one."""
        with self._storage.reading() as db:
            held = sorted(self._mailbox.broadcasts(db).items())
        return [replace(each, vectors=each.vectors.clone()) for _, each in held]

    @property
    def ballot(self) -> Ballot | None:
        """The site's ballot, or None if it has not voted."""
        has_round = self.federation.has_ballots and self.federation.rounds
        return self._voting.ballot() if has_round else None

    def ask(self, *, resume: bool = False) -> Trial:
        """Return a new pending trial, away from the other pending ones.

        No other worker takes the trial over as long as this `Tuner` exists.

        Args:
            resume: Whether your training can go on from `trial.directory`. The trial
                may then be a paused one, or that of a program that died, and you train
                from `trial.step` on.

        Raises:
            BudgetError: If no trials remain.
        """
        check.instance("resume", resume, bool)
        self._poll()
        while True:
            with self._storage.writing():
                if self._asker is None or self._asker.process != os.getpid():
                    self._asker = self._workers.start()
                trial = self._dispatcher.hand_out(self._asker.name, resume)
            if trial.state == "pending":
                return trial.to_trial()

    def enqueue(self, params: Mapping[str, Any], *, repeat: bool = False) -> bool:
        """Store a setting to try next, after any starts and those enqueued before.

        Each setting is enqueued once, so a script can be run again, or by many workers.

        Args:
            params: It may be partial. The rest is then chosen to suit it.
            repeat: Enqueue it even if it was enqueued before.

        Returns:
            Whether it was added to the queue.
        """
        params = checked_fixed_params(self.federation.space, "params", params)
        with self._storage.writing():
            return self._storage.enqueue(params, check.instance("repeat", repeat, bool))

    def report(self, trial: Trial | int, step: int, value: Any) -> bool:
        """Store the score after a step. A redone step keeps its first score.

        Args:
            step: How many of the federation's `steps` are done. Steps may be left out.
            value: As for `tell`.

        Returns:
            Whether to go on. If not, the trial is finished or paused, and needs no
            `tell`. So save the model before you report.
        """
        return self._storage.report(trial, step, value).goes_on_after(step)

    def tell(
        self,
        trial: Trial | int,
        value: Any,
        *,
        reason: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Trial:
        """Finish a trial, given as itself or by id. Repeating a call changes nothing.

        A trial with reports costs the steps up to its last report, so this can end a
        training early. If the last report completed the trial, this replaces its score.
        If that report stopped the trial, it stays stopped.

        Args:
            value: Its score, or a dict of metrics that has it under `"value"`, and
                perhaps its standard error under `"sem"`. None, NaN and infinity make
                it a failed trial, which uses budget and keeps its other metrics. Two
                failures near each other steer later trials away.
            reason: Why it failed.
            metadata: Notes to keep with it, which JSON must be able to hold.
        """
        return self._storage.tell(trial, value, reason, metadata).to_trial()

    def abandon(self, trial: Trial | int) -> None:
        """Drop a pending trial. It teaches nothing, and costs only reported steps.

        Its setting is offered once more, and an enqueued one goes back to the front of
        the queue. A setting that is abandoned twice is passed over until another trial
        finishes. A trial that had resumed is paused again.
        """
        self._storage.abandon(trial)

    def add(self, params: Mapping[str, Any], value: Any) -> Trial:
        """Import an earlier trial. It uses no budget.

        It stands in for an initial trial, except for one on a ballot. The same setting
        with the same score is imported once, so a script can be run again.
        """
        params = self.federation.space.checked("params", params)
        return self._add([(params, value)])[0]

    def add_csv(self, path: PathLike, *, value: str = "value") -> list[Trial]:
        """Import every row of a CSV file as `add` does, or none if one is wrong.

        It reads the exports of `to_csv`, Optuna, Ray Tune, MLflow and scikit-learn too:
        the columns `params_lr`, `config/lr`, `params.lr` and `param_lr` all mean `lr`,
        and are preferred to a plain `lr`. Rows whose `state` or `status` says that they
        did not finish are skipped, as are those that ended early or name another site,
        and that is logged.

        The file may have a BOM, semicolons or tabs, decimal commas, titles above the
        header, empty rows and other columns. Case and spacing in the header do not
        matter. A wrong cell, or an ambiguous number such as `1,024`, raises an error
        that names its line.

        Args:
            path: It has a column for each parameter, and for each metric that is an
                objective or has a limit. It may have one for `sem`.
            value: The column of scores, in the federation's direction. An empty cell
                is a failed trial.
        """
        return self._add(read_trials(path, self.federation, value, self.site))

    def optimize(
        self,
        objective: Objective,
        *,
        until: float | None = None,
        resume: bool = False,
        keep: int | None = None,
        callbacks: Sequence[Callable[["Tuner", Trial], object]] = (),
    ) -> None:
        """Ask, run and tell in turn, starting with trials that a dead worker left.

        It neither takes nor waits for a live worker's trial. If two workers in a row
        die in a trial without finishing a step, the trial fails, since its setting may
        be what kills them. If the site's ballot is still unpublished at the end, it
        waits for the board for up to a minute.

        Args:
            objective: `objective(params)` trains and returns a score. If it raises, or
                returns None, NaN or infinity, the trial fails and the run goes on. It
                may give a dict of metrics, and with `steps` yield after each step.
                If it has a parameter named `trial`, that gets the `RunningTrial`.
            until: Stop when this many trials are finished or run by other workers,
                not counting imported ones. With `steps`, their cost in full trainings.
                By default, and at most, the budget.
            resume: Whether the objective can go on from `trial.step`, by a checkpoint
                in `trial.directory`. Trials are then paused where they would be
                stopped, and a paused or crashed one pays only for its new steps.
            keep: Delete the directories of all finished trials but this many best
                ones and the Pareto front. As many paused trials keep theirs while the
                budget lasts.
            callbacks: Each is called as `callback(tuner, trial)` once a trial of this
                worker is stored as finished or paused. Its exception ends the run.

        Raises:
            FedBoTorchError: If the objective keeps raising, with the first exception as
                its cause. Those trials go back to the budget. That takes 5 to 20 trials
                in a row, and more of them at a site whose trials have often raised.
                After two it runs past `until` to find out, as an update may follow.
        """
        if not callable(objective):
            check.refuse("objective", "a function of params", objective)
        if until is None:
            until = check.MAX_TRIALS
        elif not self.federation.steps:
            until = check.integer("until", until, 0)
        elif check.finite("until", until) < 0:
            check.refuse("until", "at least 0", until)
        if keep is not None:
            keep = check.integer("keep", keep, 1)
        callbacks = check.ordered("callbacks", callbacks)
        if not all(map(callable, callbacks)):
            check.refuse("callbacks", "functions of (tuner, trial)", callbacks)
        bound = [partial(each, self) for each in callbacks]
        loop = Loop(self._dispatcher, objective, resume, keep, bound)
        loop.run(check.unwrap(until), self._poll)
        # The program may end now, so a slow board gets its time.
        if self._sync and not self._sync.status.published and self._voting.is_due():
            self._sync.sync()

    def sync(self) -> SyncStatus:
        """Publish the ballot if it is due, and read the board.

        Unlike `ask`, this waits for a slow board, for up to a minute. A board that
        cannot be reached raises nothing: it is the `problem` of the result.
        """
        if self._sync is None:
            raise ArgumentError("this tuner has no board; give it one with board=")
        return self._sync.sync()

    def update(self, round_: int, *, early: bool = False) -> Update | Envelope:
        """Summarise all the trials finished so far, as a round's update for the server.

        It is stored, so asking again gives the same update. With ballots it is the
        `Ballot`, and in a secure sum a sealed `Envelope`. If the site is short of the
        round's trials while other workers are inside `optimize`, this waits for them.

        An update is final and costs privacy, so a likely mistake is refused at no cost.
        A round is closed once the site has its broadcast. A site that is short of the
        round's trials is refused if it has not finished the first round's trials, has
        pending trials, or has skipped an earlier round. A site whose trials all failed,
        or whose own budget has ended, still makes its update.

        Args:
            early: Make the update now, however few trials have finished.

        Raises:
            BudgetError: If it would pass the cap of the site's ledger.
            FedBoTorchError: If the round is closed, or its trials have not finished.
        """
        planned, storage = self.federation.round(round_), self._storage
        while not early and self._should_wait(planned):
            time.sleep(_POLL_SECONDS)

        def summary() -> Update:
            self._check_open(planned.number)
            # A site whose own budget ends before the round sends what it has.
            if not early and (storage.remaining or storage.pending):
                cost, pending = storage.finished_cost, len(storage.pending)
                check_due(planned, cost, pending, rounds_done(storage.db))
            return self._engine.updates([storage.history], planned.number)[0]

        if self.federation.has_ballots:
            return self._voting.vote(summary)
        with storage.writing() as db:
            if self.federation.secure is not None:
                return self._outbox.seal(db, planned.number, summary)
            trials = len(storage.history)
            update = self._mailbox.update(db, planned.number, trials, summary)
            sent = [each.update.round for each in self._mailbox.sent(db)]
            self._outbox.charge(db, planned.number, sent)
            return update

    def seal(self, update: Update) -> Ballot | Envelope:
        """Charge and store an update that `Federation.update` made from your own loop.

        A ballot is signed if the federation lists keys, and in a secure sum an update
        becomes an envelope. A round's first is final: a later call gives it again.
        """
        self._outbox.check_own(update)

        def given() -> Update:
            self._check_open(update.round)
            return update

        if self.federation.has_ballots:
            return self._voting.vote(given)
        with self._storage.writing() as db:
            return self._outbox.seal(db, update.round, given)

    def receive(self, broadcast: Broadcast | Ballot) -> None:
        """Take in a broadcast or a ballot. They may come late, in any order, and twice.

        In a secure sum it is checked against the holders' signatures, and one that is
        too long to be honest is logged and set aside.
        """
        broadcast = self.federation.checked(broadcast)
        with self._storage.writing() as db:
            self._mailbox.receive(db, broadcast)

    def model(self) -> Model:
        """Return the BoTorch model of the finished trials, with any shared prior.

        It is a `SharedPriorGP`, or with a `BoTorchOptimizer` your own fitted model. Its
        inputs are `space.encode(params)`. Its targets, `model.train_Y`, are the scores
        after `fedbotorch.models.warp`, with higher better in either direction. So
        `best_f` is `model.train_Y.max()`, not `best.value`. With limits or several
        objectives, a trial's score is its rank in all of them together.
        """
        with self._storage.reading() as db:
            broadcasts = self._mailbox.broadcasts(db)
            return self._engine.model(self._storage.history, broadcasts)

    def estimate(self, params: Mapping[str, Any]) -> Estimate | dict[str, Estimate]:
        """Return the model's `mean` score for a setting, and its standard `error`.

        Both are in the objective's units, and with several objectives there is a dict
        of them. Unlike the best observed score, the mean allows for luck. The error is
        NaN while all scores are equal and state none.
        """
        objective = self.federation.objective
        with self._storage.reading() as db:
            history, broadcasts = self._storage.history, self._mailbox.broadcasts(db)
            signs = objective.signs.values()
            found = self._engine.estimates(history, broadcasts, params, signs)
        return (
            found[0]
            if objective.name
            else dict(zip(objective.signs, found, strict=True))
        )

    def diagnostics(self) -> dict[str, Any]:
        """Show whether sharing helps here. This is not private, so keep it at the site.

        Returns:
            `trust`: from 0 to 1, how surely the broadcasts show related sites.
            `agreement`: from -1 to 1, their rank correlation with this site's trials.
            `importance`: each parameter's share of the effects in the site's model.
            `early_scores`: by step, their expected correlation with the final ones.
            `due`: the rounds whose updates should be made now.
            What cannot be said yet is None or empty.
        """
        with self._storage.reading() as db:
            history, broadcasts = self._storage.history, self._mailbox.broadcasts(db)
            found = self._engine.diagnostics(history, broadcasts)
            return found | {"due": self._storage.due}

    def status(self) -> dict[str, Any]:
        """Return what `site status` shows: the counts, the rounds and `why_no_best`.

        `waiting_for` names a broadcast that is due, and `ledger` has the total ε of all
        the site's campaigns. `best` has the best trial's `id` and `value`, and the
        model's `estimate` and `error` for its setting. `ballots` counts those that the
        site holds, and `board` is what `sync` last found. Each may be None.
        """
        ledger = None
        # A site whose ledger is out of reach can still see its trials.
        with suppress(StorageError):
            ledger = self.ledger()
        with self._storage.reading():
            state = status(self._engine, self._storage, self._mailbox)
        board = self._sync and asdict(self._sync.status)
        return state | {"board": board, "ledger": ledger and ledger_status(ledger)}

    def ask_detached(self, *, resume: bool = False, job: str | None = None) -> Trial:
        """Ask for a program that outlives this one. `optimize` never takes its trial.

        Args:
            job: The program's name. If a trial of that name is pending, it is returned.
        """
        self._poll()
        with self._storage.writing():
            return self._dispatcher.hand_to_job(job, resume).to_trial()

    def sent(self) -> list[Sent]:
        """Return every update that this site has made, exactly as it was made."""
        with self._storage.reading() as db:
            return self._mailbox.sent(db)

    def ledger(self) -> Ledger | None:
        """Return the ledger that its updates are charged to."""
        with self._storage.writing() as db:
            return self._outbox.ledger(db)

    def _poll(self) -> None:
        if self._sync is not None:
            self._sync.poll()

    def _check_open(self, round_: int) -> None:
        if not self.federation.has_ballots:
            check_open(round_, self._mailbox.broadcasts(self._storage.db))

    def _should_wait(self, round_: Round) -> bool:
        with (storage := self._storage).writing() as db:
            is_short = not round_.is_reached(storage.finished_cost)
            is_open = round_.number not in rounds_done(db)
            return is_short and is_open and self._workers.are_optimizing()

    def _add(self, trials: Sequence[tuple[Params, Any]]) -> list[Trial]:
        X = self.federation.space.encode([params for params, _ in trials]).tolist()
        rows = ((x, *trial) for x, trial in zip(X, trials, strict=True))
        return [each.to_trial() for each in self._storage.add(rows)]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for a process pool, is one more worker on the same file."""
        if (path := self._storage.store.path) is None:
            raise StorageError("a Tuner needs a storage file to be copied or pickled")
        names = ("optimizer", "scheduler", "prior", "device")
        own = {name: getattr(self._engine, name) for name in names}
        own["board"] = self._sync and self._sync.board
        return partial(type(self), storage=path, **own), (self.federation, self.site)

    def __repr__(self) -> str:
        return f"<Tuner: site {self.site!r}, {self._storage.store}>"
