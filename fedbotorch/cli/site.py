"""`fedbotorch site`: runs one site's side of a federation through files."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import fedbotorch as fb
from fedbotorch import checks as check
from fedbotorch.cli import exits, files, output, site_views
from fedbotorch.errors import BudgetError, StorageError
from fedbotorch.formats import parse_json, prefix_errors, writing
from fedbotorch.formats.store import fact
from fedbotorch.messages import Broadcast, read_message, text_of
from fedbotorch.trials import TrialRecord
from fedbotorch.tuner.storage import SQLiteStorage

app = typer.Typer(
    help="Tune at one site, with training code in any language.\n\n"
    "Run `site init` once. Then, for each trial, run `site ask`, your training, "
    "`site tell` and `site sync`.",
    no_args_is_help=True,
)

Store = Annotated[Path, typer.Argument(metavar="STORE", help="The site's SQLite file.")]
Id = Annotated[int, typer.Argument(metavar="TRIAL", help="The id that ask gave.")]
Value = Annotated[
    list[str],
    typer.Argument(
        metavar="VALUE...",
        help="The score, and any metrics as NAME=NUMBER, such as its standard error "
        "sem=0.02. A score of nan or inf fails the trial.",
    ),
]
# A negative score looks like an option.
_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
_TRIAL_KEYS = (
    "the keys id, params, value, state, reason, metadata, metrics, curve, curve_steps, "
    "cost, step and directory, which are the attributes of fedbotorch.Trial."
)
_TRIAL_JSON = f"The JSON has {_TRIAL_KEYS}"
_TRIALS_JSON = f"The JSON has a list under trials. Each has {_TRIAL_KEYS}"
# Click does not wrap a paragraph that starts with \b.
_STATUS_JSON = """\b
The JSON has these keys. Those that do not apply are null.
  site, name, fingerprint, steps
      The site's name, and the federation's name, fingerprint and steps.
  finished, stopped, paused, imported, enqueued, remaining
      Counts of trials.
  pending
      The ids of the trials that are not yet told.
  cost
      The cost so far, in full trainings.
  best, why_no_best
      The best trial's id and value, with the model's estimate and error for
      its setting, or else the reason why there is none.
  ballots, board
      How many ballots the site holds. Only a Tuner in Python fills in board.
  rounds
      Each has round, after_trials, received and update. The update is later,
      due, made, or missed if the broadcast came first.
  waiting_for
      The broadcast that the site should receive next.
  ledger
      The site's campaigns and their total ε, as `server ledger` gives them.
  diagnostics
      It has trust, agreement, importance, early_scores and due, which
      fedbotorch.Tuner.diagnostics explains.
"""


@app.command()
def init(
    store: Store,
    federation: files.FederationFile,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The site's name on the roster.")
    ],
    trials: Annotated[
        int | None,
        typer.Option(help="The site's own budget. Run init again to change it."),
    ] = None,
    key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The secret key, if the federation has keys."
        ),
    ] = None,
    ledger: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Charge this ledger, not the default one."),
    ] = None,
) -> None:
    """Make the site's store. An existing one keeps its trials.

    The store keeps the federation's terms, and remembers where the key and the ledger
    are. The other commands therefore need only the store. Run this again after a site
    is added to the federation file, so that the store learns the new roster.
    """
    if ledger is not None:
        files.check_store(ledger, "server ledger")
    agreed = fb.Federation.load(federation)
    writing.check_folder(store)
    tuner = fb.Tuner(
        agreed,
        name,
        storage=store,
        trials=trials,
        key=None if key is None else fb.secure.Key.load(key),
        ledger=None if ledger is None else fb.Ledger(ledger),
    )
    output.note(
        f"{store} is the store of site {name!r} in federation "
        f"{agreed.fingerprint[:12]}. Trials left: {tuner.remaining}."
    )
    if agreed.secure is not None:
        output.ask_to_compare(agreed.fingerprint)
    if agreed.privacy is None and agreed.schedule:
        output.warn(output.NO_PRIVACY)


@app.command(epilog=_TRIAL_JSON)
def ask(
    store: Store,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume",
            help="Your training can continue from a checkpoint. The trial may then be "
            "a paused one, which continues after its step, from its directory.",
        ),
    ] = False,
    job: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A restarted job of this name gets its trial back."
        ),
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Print the next trial to run. Exits with 3 when none is left.

    Ask several times to train in parallel. A trial stays pending until it is told,
    failed or abandoned. After a crash, `site trials` lists the pending trials again.
    """
    tuner = _open(store)
    try:
        trial = tuner.ask_detached(resume=resume, job=job)
    except BudgetError:
        waiting = ", ".join(str(each.id) for each in tuner.pending)
        message = "No trials are left; `site init --trials` raises the budget."
        if waiting:
            message += f" Still to tell or abandon: {waiting}."
        exits.stop(exits.BUDGET_SPENT, message)
    # Reading a pending trial's directory makes it.
    directory = trial.directory
    if resume and not as_json:
        output.note(f"Its directory is {directory}.")
    site_views.print_trial(trial, as_json)


@app.command()
def enqueue(
    store: Store,
    params: Annotated[
        str,
        typer.Argument(metavar="JSON", help='Such as {"lr": 0.01}; may be partial.'),
    ],
    repeat: Annotated[
        bool, typer.Option("--repeat", help="Store it even if it was enqueued before.")
    ] = False,
) -> None:
    """Store a setting for ask to hand out next."""
    with prefix_errors("JSON"):
        setting = parse_json(params, check.MAX_MESSAGE_BYTES)
    tuner = _open(store)
    if not tuner.enqueue(setting, repeat=repeat):
        output.note("It was enqueued before. To run it again, add --repeat.")
    output.note(f"Settings in the queue: {tuner.status()['enqueued']}.")


@app.command(context_settings=_NEGATIVE_NUMBERS)
def report(
    store: Store,
    trial: Id,
    step: Annotated[int, typer.Argument(metavar="STEP", help="The steps done so far.")],
    value: Value,
    as_json: output.AsJson = False,
) -> None:
    """Record the score after a step, and print continue or stop.

    After stop, the trial is finished or paused, and needs no `site tell`. So save the
    model before you report. The JSON has continue, and the trial's state.
    """
    score = _parse_score(value)
    record = _storage(store).report(trial, step, score)
    goes_on = record.goes_on_after(step)
    if as_json:
        output.print_data({"continue": goes_on, "state": record.public_state})
        return
    typer.echo("continue" if goes_on else "stop")
    if not goes_on:
        output.note(_ending(record))


@app.command(context_settings=_NEGATIVE_NUMBERS)
def tell(store: Store, trial: Id, value: Value) -> None:
    """Record a trial's score."""
    _finish(store, trial, _parse_score(value), None)


@app.command()
def fail(
    store: Store,
    trial: Id,
    reason: Annotated[
        str, typer.Argument(help="Kept with the trial.")
    ] = "no reason given",
) -> None:
    """Record that a trial's setting failed.

    The trial uses budget, and later trials avoid its setting. If the setting was not at
    fault, use `site abandon`.
    """
    _finish(store, trial, None, reason)


@app.command()
def abandon(store: Store, trial: Id) -> None:
    """Drop an interrupted trial.

    The model ignores it, and its budget is refunded except for the steps that it
    reported. A trial that had resumed is paused again.
    """
    record = (storage := _storage(store)).abandon(trial)
    with storage.reading():
        output.note(f"{_ending(record)} Trials left: {storage.remaining}.")


@app.command()
def add(
    store: Store,
    csv: Annotated[
        Path, typer.Argument(metavar="CSV", help="With a column for each parameter.")
    ],
    value: Annotated[
        str, typer.Option(metavar="COLUMN", help="The column of scores.")
    ] = "value",
) -> None:
    """Import earlier trials from a CSV file. They use no budget.

    It also reads the exports of Optuna, Ray Tune, MLflow and scikit-learn. An empty
    score is a failed trial. Rows that did not finish, ended early or name another site
    are skipped. If any cell is wrong, nothing is imported.
    """
    tuner = _open(store)
    known = {trial.id for trial in tuner.trials}
    read = tuner.add_csv(csv, value=value)
    new = {trial.id: trial.state for trial in read if trial.id not in known}
    output.note(
        f"Rows read: {len(read)}. New trials: {len(new)}, of which failed: "
        f"{list(new.values()).count('failed')}."
    )


@app.command()
def sync(
    store: Store,
    board: Annotated[
        str,
        typer.Argument(metavar="BOARD", help="The shared folder, or an fsspec URL."),
    ],
    as_json: output.AsJson = False,
) -> None:
    """Publish the site's ballot if it is due, and read the board.

    The ballot is due once the site has finished a trial on each of its public settings,
    and is charged to the site's ledger first. No other command needs the board, so this
    one can run on the only machine that may reach it. If the board cannot be used, it
    exits with 2, and the site can still go on tuning.

    The JSON has ballots (their number), published (whether this site's is among them),
    skipped (each other file, with the reason) and problem.
    """
    tuner = _open(store, board=board)
    found = tuner.sync()
    if as_json:
        output.print_data(asdict(found))
    if found.problem:
        raise StorageError(found.problem)
    own = "is not due yet"
    if found.published:
        own = f"is among them, and it has spent {site_views.total(tuner.status())}"
    output.note(f"Ballots on the board: {found.ballots}. This site's {own}.")


@app.command()
def update(
    store: Store,
    round_: files.Round,
    out: files.Out = None,
    force: files.Force = False,
    early: Annotated[
        bool, typer.Option("--early", help="Make it even if it is not due yet.")
    ] = False,
) -> None:
    """Write a round's update for a server.

    The update summarises the trials finished so far, and is charged to the site's
    ledger. It is final, so a repeat writes the same one. A round whose broadcast the
    site already has is refused. Unless the update is a ballot, or sealed for a secure
    sum, nothing protects it, so carry it as you would the data.
    """
    tuner = _open(store)
    federation = tuner.federation
    is_plain = federation.secure is None and not federation.has_ballots
    if round_ not in (sent.update.round for sent in tuner.sent()):
        writing.check_target(out, force=force)
    text = text_of(tuner.update(round_, early=early))
    files.write(out, text, force=force, secret=is_plain)
    if out is not None:
        kind = "It is the site's ballot." if federation.has_ballots else "It is sealed."
        caution = "No noise protects it: send it to the server only."
        output.note(f"Wrote {out}. {caution if is_plain else kind}")
        output.note(f"This site has spent {site_views.total(tuner.status())}.")


@app.command()
def receive(store: Store, broadcasts: files.Inputs) -> None:
    """Read a server's broadcasts.

    They may come late, in any order, or twice. The command stops at the first bad file.
    """
    tuner = _open(store)
    for path in files.listed(broadcasts):
        broadcast = read_message(path, Broadcast)
        with prefix_errors(path):
            tuner.receive(broadcast)
    if tuner.federation.has_ballots:
        count = sum(len(each.voters) for each in tuner.broadcasts)
        output.note(f"Ballots received so far: {count}.")
        return
    held = ", ".join(str(broadcast.round) for broadcast in tuner.broadcasts)
    output.note(f"Rounds received so far: {held or 'none'}.")


@app.command(epilog=_TRIAL_JSON)
def best(store: Store, as_json: output.AsJson = False) -> None:
    """Print the best trial. Exits with 4 when there is none."""
    tuner = _open(store)
    if (trial := tuner.best) is None:
        _stop_without_best(tuner)
    site_views.print_trial(trial, as_json)


@app.command(epilog=_TRIALS_JSON)
def front(store: Store, as_json: output.AsJson = False) -> None:
    """List the trials on the Pareto front. Exits with 4 when there is none."""
    tuner = _open(store)
    site_views.print_trials(tuner, tuner.front or _stop_without_best(tuner), as_json)


@app.command(epilog=_TRIALS_JSON)
def trials(store: Store, as_json: output.AsJson = False) -> None:
    """List the trials, pending ones included."""
    tuner = _open(store)
    # Pending trials are read first, so that one that finishes meanwhile is not missed.
    by_id = {trial.id: trial for trial in (*tuner.pending, *tuner.trials)}
    listed = [by_id[number] for number in sorted(by_id)]
    site_views.print_trials(tuner, listed, as_json)


@app.command(epilog=_STATUS_JSON)
def status(store: Store, as_json: output.AsJson = False) -> None:
    """Show the site's progress, and whether sharing helps.

    No privacy guarantee covers this output, so keep it at the site.
    """
    tuner = _open(store)
    state = tuner.status() | {"diagnostics": tuner.diagnostics()}
    output.show(state, as_json, site_views.print_status)


def _open(store: Path, **options: Any) -> "fb.Tuner":
    files.check_store(store, "site init")
    return fb.Tuner.open(store, **options)


def _storage(store: Path) -> SQLiteStorage:
    """Open a site's trials alone, which is quick because it needs no torch."""
    files.check_store(store, "site init")
    return SQLiteStorage.open(store)


def _parse_score(words: list[str]) -> float | dict[str, float]:
    """Parse a score or NAME=NUMBER metrics. A bare number is the metric "value"."""
    metrics = {}
    for word in words:
        name, sign, number = word.rpartition("=")
        if (name := name if sign else "value") in metrics:
            check.refuse("VALUE", "one number for each name", words)
        try:
            metrics[name] = float(number)
        except ValueError:
            wanted = "a number such as 0.31, or NAME=NUMBER (or use `site fail`)"
            check.refuse("VALUE", wanted, word)
    return metrics if any("=" in word for word in words) else metrics["value"]


def _stop_without_best(tuner: "fb.Tuner") -> NoReturn:
    why = tuner.status()["why_no_best"] or "no trial is complete yet"
    exits.stop(exits.INCOMPLETE, f"{why[0].upper()}{why[1:]}.")


def _ending(trial: TrialRecord) -> str:
    ending = "failed" if trial.state == "failed" else f"is {trial.public_state}"
    return f"Trial {trial.id} {ending}."


def _finish(store: Path, trial: int, score: Any, reason: str | None) -> None:
    record = (storage := _storage(store)).tell(trial, score, reason)
    with storage.reading() as db:
        remaining, due = storage.remaining, storage.due
        has_ballots = fact(db, "federation")["method"]["name"] == "ballots"
    what = (
        "ballot is due: run `site sync`"
        if has_ballots
        else "update for round {} is due"
    )
    output.note(
        f"{_ending(record)} Trials left: {remaining}."
        + "".join(f" The {what.format(last)}." for last in due[-1:])
    )
