"""Where a site stands: its trials, its rounds, and the ε that it has spent."""

from typing import Any

from fedbotorch.federation import Federation
from fedbotorch.tuner.mailbox import Mailbox
from fedbotorch.tuner.storage import SQLiteStorage, as_trials


def status(
    federation: Federation, storage: SQLiteStorage, mailbox: Mailbox
) -> dict[str, Any]:
    """Return `Tuner.status` but for the ledger. Call it inside a transaction."""
    received, finished = mailbox.broadcasts(storage.db), as_trials(storage.finished)
    updates = dict.fromkeys(storage.due, "due") | dict.fromkeys(received, "missed")
    updates |= {each.update.round: "made" for each in mailbox.sent(storage.db)}
    unheard = sorted(updates.keys() - received.keys())
    waiting_for = None
    if unheard:
        waiting_for = f"the broadcast of round {unheard[0]}"
        if updates[unheard[0]] == "due":
            waiting_for += ", for which its update is due"
    return {
        "site": storage.site,
        "name": federation.name,
        "fingerprint": federation.fingerprint,
        "finished": len(finished) - len(storage.imported),
        "stopped": sum(each.state == "stopped" for each in finished),
        "imported": len(storage.imported),
        "pending": sorted(storage.pending),
        "enqueued": len(storage.queue()),
        "cost": storage.paid / federation.objective.full_cost,
        "steps": federation.steps,
        "remaining": storage.remaining,
        "why_no_best": federation.objective.why_no_best(finished),
        "waiting_for": waiting_for,
        "rounds": [
            {
                "round": each.number,
                "after_trials": each.after,
                "update": updates.get(each.number, "later"),
                "received": each.number in received,
            }
            for each in federation.rounds
        ],
    }
