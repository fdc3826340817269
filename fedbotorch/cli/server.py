"""`fedbotorch server`: runs the server's side of a federation through files."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

import fedbotorch as fb
from fedbotorch.cli import exits, files, output
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.formats import prefix_errors, writing
from fedbotorch.messages import Answer, Broadcast, read_message, text_of
from fedbotorch.privacy.entries import campaign_label
from fedbotorch.privacy.guarantee import upper_bound

app = typer.Typer(
    help="Relay the sites' ballots, or release their updates with noise.",
    no_args_is_help=True,
)

Store = Annotated[
    Path, typer.Argument(metavar="STORE", help="The server's SQLite file.")
]
MinUpdates = Annotated[
    int, typer.Option(min=0, help="With fewer updates, spend nothing and exit with 4.")
]
Folder = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="Made if it is missing.")
]
_INSECURE = "noise came from an insecure seed, so this campaign has no privacy."
_MAX_NAMES = 8


@app.command()
def init(
    store: Store,
    federation: files.FederationFile,
    ledger: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Charge this ledger, not your default one."),
    ] = None,
) -> None:
    """Make the server's store. An existing one keeps its releases."""
    writing.check_folder(store)
    if ledger is not None:
        files.check_store(ledger, "server ledger")
    agreed = fb.Federation.load(federation)
    book = None if ledger is None else fb.Ledger(ledger)
    server = fb.Server(agreed, storage=store, ledger=book)
    output.note(
        f"{store} is the server's store for federation {agreed.fingerprint[:12]}. "
        f"Rounds: {len(agreed.schedule)}."
    )
    if agreed.privacy is None and agreed.schedule:
        output.warn(output.NO_PRIVACY)
    _state_total(server)


@app.command()
def submit(store: Store, updates: files.Inputs, as_json: output.AsJson = False) -> None:
    """Keep updates until their round's release. Exits with 4 if any is left out."""
    server = _open(store)
    # Without a handler, logging would print each reason a second time.
    logging.getLogger("fedbotorch.server").addHandler(logging.NullHandler())
    outcomes = [_submit(server, path) for path in files.listed(updates)]
    if as_json:
        output.print_data({"updates": outcomes})
    else:
        for each in outcomes:
            kept = "kept: {file}: site {site!r}, round {round}"
            output.line((kept if each["kept"] else "left out: {reason}").format(**each))
    if not outcomes:
        exits.stop(exits.INCOMPLETE, "There is no .json file to submit.")
    if count := sum(not each["kept"] for each in outcomes):
        exits.stop(exits.INCOMPLETE, f"Updates left out: {count} of {len(outcomes)}.")


@app.command()
def close(
    store: Store,
    round_: files.Round,
    folder: Folder,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE", help="Leave a site out of this round."),
    ] = None,
    force: files.Force = False,
    min_updates: MinUpdates = 1,
) -> None:
    """In a secure sum, close a round and write each holder's request."""
    server = _open(store)
    folder.mkdir(parents=True, exist_ok=True)
    requests = server.close_round(
        round_, without=without or (), min_updates=min_updates
    )
    for holder, request in requests.items():
        path = folder / f"request-{round_}-{quote(holder, safe='')}.json"
        files.write(path, text_of(request), force=force)
        output.note(f"Wrote {path}, for holder {holder!r}.")
    if not requests:
        output.note(f"Round {round_} is released or lost, and needs no more answers.")
    _state_total(server)


@app.command()
def release(
    store: Store,
    round_: files.Round,
    out: files.Out = None,
    force: files.Force = False,
    insecure_seed: Annotated[
        int | None,
        typer.Option(help="For tests: repeatable noise, recorded as no privacy."),
    ] = None,
    answers: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="In a secure sum: an answer, or a folder."),
    ] = None,
    min_updates: MinUpdates = 1,
) -> None:
    """Write a round's broadcast. A repeat is free, and adds only late ballots."""
    files.check_store(store, "server init")
    from fedbotorch.server.status import reconciled

    server = reconciled(store, insecure_seed)
    if answers and server.federation.secure is None:
        raise ArgumentError("--answers is for a secure sum, and this server is trusted")
    given = [read_message(path, Answer) for path in files.listed(answers or ())]
    is_new = round_ not in (each.round for each in server.broadcasts)
    if is_new:
        writing.check_target(out, force=force)
    own = [answer for answer in given if answer.round == round_]
    broadcast = server.release(round_, own, min_updates=min_updates)
    _write(out, broadcast, force=force)
    what = "updates"
    if server.federation.has_ballots:
        what, is_new = "ballots", True
    output.note(
        f"Round {round_} {'is' if is_new else 'was already'} released, with {what} "
        f"from {len(server.submitted(round_))} of {len(server.federation.sites)} "
        f"sites. ε so far: {upper_bound(server.cost(server.entries()))}."
    )
    _state_total(server)
    if server.insecure:
        output.warn(_INSECURE)


@app.command()
def broadcasts(store: Store, folder: Folder, force: files.Force = False) -> None:
    """Write all broadcasts so far, so that a late site can catch up. It costs no ε."""
    released = _open(store).broadcasts
    folder.mkdir(parents=True, exist_ok=True)
    for each in released:
        _write(folder / f"broadcast-{each.round}.json", each, force=force)
    output.note(f"Broadcasts written to {folder}: {len(released)}.")


@app.command()
def status(store: Store, as_json: output.AsJson = False) -> None:
    """Show the privacy spent and who has submitted. Only the operator should see it."""
    files.check_store(store, "server init")
    from fedbotorch.server.status import reconciled, status

    state = status(reconciled(store))
    output.show(state, as_json, _print_status)
    if state["insecure"]:
        output.warn(_INSECURE)
    _warn_if_over(state["ledger"])


@app.command()
def ledger(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The ledger's SQLite file.")
    ],
    epsilon: Annotated[
        float | None, typer.Option(help="A new ledger's cap, which never changes.")
    ] = None,
    delta: Annotated[
        float | None, typer.Option(help="Make a new ledger, with this δ.")
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Make or show a ledger, which adds up the ε of campaigns on the same data."""
    writing.check_folder(file)
    if delta is None:
        files.check_store(file, "server ledger FILE --epsilon CAP --delta DELTA")
    from fedbotorch.privacy.ledger import ledger_status

    state = ledger_status(fb.Ledger(file, epsilon=epsilon, delta=delta))
    output.show(state, as_json, _print_ledger)
    _warn_if_over(state)


def _write(path: Path | None, broadcast: Broadcast, *, force: bool) -> None:
    """Write a broadcast. It may replace one that holds only some of its ballots."""
    if path is not None and broadcast.voters and path.is_file():
        from fedbotorch.federation.ballots import votes_in

        with suppress(ArgumentError):
            held = read_message(path, Broadcast)
            force |= (
                held.fingerprint == broadcast.fingerprint
                and held.vectors.shape == (1, len(held.voters))
                and votes_in(held).items() <= votes_in(broadcast).items()
            )
    files.write(path, text_of(broadcast), force=force)


def _state_total(server: "fb.Server") -> None:
    from fedbotorch.privacy.ledger import ledger_status
    from fedbotorch.server.status import total_in_words

    if ledger := server.ledger:
        book = ledger_status(ledger)
        output.note(total_in_words(book))
        _warn_if_over(book)


def _warn_if_over(book: dict[str, Any] | None) -> None:
    from fedbotorch.server.status import over_cap

    if alarm := over_cap(book):
        output.warn(alarm)


def _open(store: Path) -> "fb.Server":
    files.check_store(store, "server init")
    return fb.Server.open(store)


def _submit(server: "fb.Server", path: Path) -> dict[str, Any]:
    """Submit one file. An error is returned, so that the other files are still read."""
    outcome: dict[str, Any] = {"file": str(path), "site": None, "round": None}
    try:
        update = read_message(path, server.takes)
        outcome |= {"site": update.site, "round": update.round}
        with prefix_errors(path):
            (reason,) = server.collect(update.round, [update])
        reason = reason and f"{path}: {reason}"
    except FormatError as error:
        reason = str(error)
    return outcome | {"kept": reason is None, "reason": reason}


def _print_status(state: dict[str, Any]) -> None:
    sites, ledger = state["sites"], state["ledger"]
    at = "" if state["delta"] is None else f", at δ = {state['delta']:g}"
    output.print_facts(
        {
            "federation": campaign_label(state["name"], state["fingerprint"]),
            "ε spent": f"{upper_bound(state['epsilon'])} of "
            f"{upper_bound(state['planned_epsilon'])}{at}",
            "replacement ε": state["replacement_epsilon"] != state["epsilon"]
            and upper_bound(state["replacement_epsilon"]),
            "all campaigns": ledger and _spending(ledger),
            "ledger": ledger["file"] if ledger else "none",
        }
    )
    rows = [
        [
            each["round"],
            each["released"] or _why_unreleased(each),
            f"{len(each['submitted'])} of {len(sites)}",
            _missing(sites, each["submitted"]),
        ]
        for each in state["rounds"]
    ]
    if rows:
        output.print_table("", ["round", "released", "updates", "missing"], rows)
    for each in state["left_out"]:
        output.line("left out of round {round}: {site!r}: {reason}".format(**each))


def _why_unreleased(round_: dict[str, Any]) -> str:
    if round_["lost"]:
        return "lost"
    return "awaits answers" if round_["closed"] else "not yet"


def _print_ledger(state: dict[str, Any]) -> None:
    output.print_facts({"ledger": state["file"], "spent": _spending(state)})
    rows = [
        [
            campaign_label(each["name"], each["fingerprint"]),
            each["releases"],
            upper_bound(each["epsilon"])
            + (" (insecure seed)" if each["insecure"] else ""),
        ]
        for each in state["campaigns"]
    ]
    if rows:
        output.print_table("", ["campaign", "releases", "ε by itself"], rows)


def _spending(ledger: dict[str, Any]) -> str:
    cap = "with no cap" if ledger["cap"] is None else f"of {ledger['cap']:g}"
    spent = upper_bound(ledger["epsilon"])
    return f"ε = {spent} {cap}, at δ = {ledger['delta']:g}"


def _missing(sites: list[str], submitted: list[str]) -> str:
    missing = sorted(set(sites) - set(submitted))
    more = ", ..." if len(missing) > _MAX_NAMES else ""
    return ", ".join(missing[:_MAX_NAMES]) + more if submitted else "all"
