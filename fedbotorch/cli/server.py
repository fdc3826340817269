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
    help="Release the sites' updates with noise, or relay their ballots.\n\n"
    "Run `server init` once, and then `server submit` and `server release` for each "
    "round. Sites that share ballots on a board need no server.",
    no_args_is_help=True,
)

Store = Annotated[
    Path, typer.Argument(metavar="STORE", help="The server's SQLite file.")
]
MinUpdates = Annotated[
    int,
    typer.Option(
        min=0,
        help="With fewer updates, spend nothing and exit with 4. The delay reveals "
        "something about who took part.",
    ),
]
Folder = Annotated[
    Path,
    typer.Argument(metavar="FOLDER", help="Where to write. It is made if missing."),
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
    """Make the server's store. An existing one keeps its releases.

    A new store is a new campaign, at a new cost in privacy, which the ledger adds to
    its total. The store keeps the federation's terms, and remembers a given ledger. Run
    this again if that ledger moves away from the store.
    """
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
    """Keep updates until their round is released.

    A bad update is left out, the others are kept, and the command exits with 4. The
    JSON has a list under updates, each with file, site, round, kept and reason.
    """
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
        typer.Option(metavar="SITE", help="Leave a site out of this round only."),
    ] = None,
    force: files.Force = False,
    min_updates: MinUpdates = 1,
) -> None:
    """Close a round of a secure sum, and write the requests.

    It writes request-ROUND-HOLDER.json for each holder, and spends the round's privacy.
    """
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
        typer.Option(
            help="For tests: draw the noise that simulate does with this seed. It is "
            "recorded as no privacy, and kept out of the default ledger."
        ),
    ] = None,
    answers: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="In a secure sum: a folder of the holders' answers, or one answer. It "
            "may be repeated.",
        ),
    ] = None,
    min_updates: MinUpdates = 1,
) -> None:
    """Close a round, spend its privacy, and write its broadcast.

    It does not wait: an absent site counts as zero, and the round cannot be opened
    again. The round's updates are erased. A repeat writes the same broadcast at no
    cost.

    Ballots have one round, which never closes. A late ballot counts, and a repeat
    writes all the ballots so far.
    """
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
    """Write all the broadcasts so far, for a late site to receive.

    This costs no privacy. The files are named broadcast-ROUND.json.
    """
    released = _open(store).broadcasts
    folder.mkdir(parents=True, exist_ok=True)
    for each in released:
        _write(folder / f"broadcast-{each.round}.json", each, force=force)
    output.note(f"Broadcasts written to {folder}: {len(released)}.")


@app.command()
def status(store: Store, as_json: output.AsJson = False) -> None:
    """Show the privacy spent, and who has submitted.

    The guarantee does not cover who took part, so only the operator should see this.

    The JSON has name, fingerprint, sites, epsilon, replacement_epsilon,
    planned_epsilon, delta, insecure, and ledger as `server ledger` gives it. Each of
    its rounds has round, after_trials, the times closed and released, lost and
    submitted. Each entry of left_out has round, site, reason and time.
    """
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
        float | None, typer.Option(help="A new ledger's cap on the total ε.")
    ] = None,
    delta: Annotated[
        float | None, typer.Option(help="Make a missing ledger, with this δ.")
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Make or show a ledger, for a site or a server.

    A ledger adds up the ε of campaigns on the same data. Its cap and δ never change.

    The JSON has file, epsilon (the total spent), replacement_epsilon, cap and delta.
    Each of its campaigns has id, name, fingerprint, releases, epsilon and insecure.
    """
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
