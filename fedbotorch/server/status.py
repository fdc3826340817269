"""Where a server and a ledger stand, for their operator."""

from pathlib import Path
from typing import Any

from fedbotorch.errors import StorageError
from fedbotorch.privacy.guarantee import replacement_sensitivity, upper_bound
from fedbotorch.privacy.ledger import MissingLedger, ledger_status
from fedbotorch.server.server import Server


def reconciled(path: Path, insecure_seed: int | None = None) -> Server:
    """Open a store's server. Refuse if its ledger, which may know more, is missing."""
    server = Server.open(path, insecure_seed=insecure_seed)
    try:
        _ = server.ledger
    except MissingLedger as error:
        raise StorageError(f"{error}, with `server init --ledger`") from error
    return server


def status(server: Server) -> dict[str, Any]:
    """Return what `server status --json` prints."""
    federation, ledger, entries = server.federation, server.ledger, server.entries()
    times = {entry.round: entry.time for entry in entries}
    released = {each.round for each in server.broadcasts}
    return {
        "name": federation.name,
        "fingerprint": federation.fingerprint,
        "sites": list(federation.sites),
        "epsilon": server.cost(entries),
        "replacement_epsilon": server.cost(
            entries, sensitivity=replacement_sensitivity(federation.privacy)
        ),
        "planned_epsilon": federation.cost(),
        "delta": None if federation.privacy is None else federation.privacy.delta,
        "insecure": server.insecure,
        "rounds": [
            {
                "round": each.number,
                "after_trials": each.after,
                "closed": times.get(each.number),
                "released": times[each.number] if each.number in released else None,
                "lost": server.is_lost(each.number),
                "submitted": server.submitted(each.number),
            }
            for each in federation.rounds
        ],
        "left_out": [each._asdict() for each in server.left_out()],
        "ledger": None if ledger is None else ledger_status(ledger),
    }


def total_in_words(book: dict[str, Any]) -> str:
    """State what all the campaigns in a `ledger_status` have cost together."""
    return (
        f"All campaigns in {book['file']} together have cost ε = "
        f"{upper_bound(book['epsilon'])}, at δ = {book['delta']:g}. "
        f"Campaigns: {len(book['campaigns'])}."
    )


def over_cap(book: dict[str, Any] | None) -> str | None:
    """Return an alarm if a `ledger_status` shows more spent than its cap allows."""
    if not book or book["cap"] is None or book["epsilon"] <= book["cap"]:
        return None
    return (
        f"The ledger's cap of ε = {book['cap']:g} has been passed: ε = "
        f"{upper_bound(book['epsilon'])} is spent. Some releases were made without "
        "this ledger, or from an older copy of it."
    )
