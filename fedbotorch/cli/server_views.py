"""A server's and a ledger's state, as the `server` commands print them."""

from typing import Any

from fedbotorch.cli import output
from fedbotorch.privacy.budget import upper_bound
from fedbotorch.privacy.entries import campaign_label

INSECURE = "noise came from an insecure seed, so this campaign has no privacy."
_MAX_NAMES = 8


def print_status(state: dict[str, Any]) -> None:
    sites, ledger = state["sites"], state["ledger"]
    at = "" if state["delta"] is None else f", at δ = {state['delta']:g}"
    output.print_facts(
        {
            "federation": campaign_label(state["name"], state["fingerprint"]),
            "ε spent": f"{upper_bound(state['epsilon'])} of "
            f"{upper_bound(state['planned_epsilon'])}{at}",
            "replacement ε": upper_bound(state["replacement_epsilon"]),
            "ledger": f"{ledger['file']}: {_spending(ledger)}" if ledger else "none",
        }
    )
    rows = [
        [
            str(each["round"]),
            each["released"] or ("awaits answers" if each["closed"] else "not yet"),
            f"{len(each['submitted'])} of {len(sites)}",
            _missing(sites, each["submitted"]),
        ]
        for each in state["rounds"]
    ]
    if rows:
        output.print_table("", ["round", "released", "updates", "missing"], rows)
    for each in state["left_out"]:
        output.line("left out of round {round}: {site!r}: {reason}".format(**each))


def print_ledger(state: dict[str, Any]) -> None:
    output.print_facts({"ledger": state["file"], "spent": _spending(state)})
    rows = [
        [
            campaign_label(each["name"], each["fingerprint"]),
            str(each["releases"]),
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
    if not submitted:
        return "all"
    missing = sorted(set(sites) - set(submitted))
    return ", ".join(missing[:_MAX_NAMES]) + (
        ", ..." if len(missing) > _MAX_NAMES else ""
    )
