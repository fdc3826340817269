"""A server's and a ledger's state, as the `server` commands print them."""

import math
from typing import TYPE_CHECKING, Any

import typer

from fedbotorch.cli import output

if TYPE_CHECKING:
    from fedbotorch.server import Ledger, Server
    from fedbotorch.server.entries import Entry

INSECURE = "noise came from an insecure seed, so this campaign has no privacy."
_MAX_NAMES = 8


def epsilons(server: "Server") -> tuple[float, float]:
    """The ε and the replacement ε that hold. Seeded noise gives no bound."""
    if server._insecure:
        return math.inf, math.inf
    return server.epsilon, server.replacement_epsilon


def status(server: "Server") -> dict[str, Any]:
    from fedbotorch.cli.planner import cost

    federation, ledger = server.federation, server.ledger
    times = {entry.round: entry.time for entry in server._entries()}
    epsilon, replacement_epsilon = epsilons(server)

    return {
        "name": federation.name,
        "fingerprint": federation.fingerprint,
        "sites": list(federation.sites),
        "epsilon": epsilon,
        "replacement_epsilon": replacement_epsilon,
        "planned_epsilon": cost(federation),
        "delta": None if federation.privacy is None else federation.privacy.delta,
        "insecure": server._insecure,
        "rounds": [
            {
                "round": round_,
                "after_trials": after,
                "released": times.get(round_),
                "submitted": server._submitted(round_),
            }
            for round_, after in enumerate(federation.schedule)
        ],
        "left_out": [each._asdict() for each in server._left_out()],
        "ledger": None if ledger is None else ledger_status(ledger),
    }


def print_status(state: dict[str, Any]) -> None:
    bound, sites, ledger = output.upper_bound, state["sites"], state["ledger"]
    at = "" if state["delta"] is None else f", at δ = {state['delta']:g}"
    output.print_facts(
        {
            "federation": output.campaign(state["name"], state["fingerprint"]),
            "ε spent": f"{bound(state['epsilon'])} of "
            f"{bound(state['planned_epsilon'])}{at}",
            "replacement ε": bound(state["replacement_epsilon"]),
            "ledger": f"{ledger['file']}: {_spending(ledger)}" if ledger else "none",
        }
    )
    rows = [
        [
            str(each["round"]),
            each["released"] or "not yet",
            f"{len(each['submitted'])} of {len(sites)}",
            _missing(sites, each["submitted"]),
        ]
        for each in state["rounds"]
    ]
    if rows:
        output.print_table("", ["round", "released", "updates", "missing"], rows)
    for each in state["left_out"]:
        typer.echo("left out of round {round}: {site!r}: {reason}".format(**each))


def campaigns(ledger: "Ledger", entries: list["Entry"]) -> list[dict[str, Any]]:
    """Each campaign among a ledger's entries, with its own ε at the ledger's δ."""
    grouped: dict[str, list[Entry]] = {}
    for entry in entries:
        grouped.setdefault(entry.campaign, []).append(entry)
    return [
        {
            "id": campaign,
            "name": own[0].name,
            "fingerprint": own[0].fingerprint,
            "releases": len(own),
            "epsilon": ledger._cost(own),
            "insecure": any(entry.insecure for entry in own),
        }
        for campaign, own in grouped.items()
    ]


def ledger_status(ledger: "Ledger") -> dict[str, Any]:
    entries = ledger._entries()
    return {
        "file": str(ledger.path),
        "epsilon": ledger._cost(entries),
        "cap": ledger.epsilon,
        "delta": ledger.delta,
        "campaigns": campaigns(ledger, entries),
    }


def print_ledger(state: dict[str, Any]) -> None:
    output.print_facts({"ledger": state["file"], "spent": _spending(state)})
    rows = [
        [
            output.campaign(each["name"], each["fingerprint"]),
            str(each["releases"]),
            output.upper_bound(each["epsilon"]) + " (insecure seed)" * each["insecure"],
        ]
        for each in state["campaigns"]
    ]
    if rows:
        output.print_table("", ["campaign", "releases", "ε by itself"], rows)


def _spending(ledger: dict[str, Any]) -> str:
    cap = "with no cap" if ledger["cap"] is None else f"of {ledger['cap']:g}"
    spent = output.upper_bound(ledger["epsilon"])
    return f"ε = {spent} {cap}, at δ = {ledger['delta']:g}"


def _missing(sites: list[str], submitted: list[str]) -> str:
    if not submitted:
        return "all"
    missing = sorted(set(sites) - set(submitted))
    return ", ".join(missing[:_MAX_NAMES]) + ", ..." * (len(missing) > _MAX_NAMES)
