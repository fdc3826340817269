"""Where a site stands: its trials, its rounds, and the ε that it has spent."""

import math
from typing import Any

from fedbotorch.site import SiteEngine
from fedbotorch.tuner.mailbox import Mailbox
from fedbotorch.tuner.storage import SQLiteStorage, as_trials


def status(
    engine: SiteEngine, storage: SQLiteStorage, mailbox: Mailbox
) -> dict[str, Any]:
    """Return `Tuner.status` but for the ledger. Call it inside a transaction."""
    federation, objective = engine.federation, storage.objective
    received, finished = mailbox.broadcasts(storage.db), as_trials(storage.finished)
    closed = () if federation.has_ballots else received
    updates = dict.fromkeys(storage.due, "due") | dict.fromkeys(closed, "missed")
    updates |= {each.update.round: "made" for each in mailbox.sent(storage.db)}
    unheard = sorted(updates.keys() - received.keys())
    waiting_for = None
    if unheard and not federation.has_ballots:
        waiting_for = f"the broadcast of round {unheard[0]}"
        if updates[unheard[0]] == "due":
            waiting_for += ", for which its update is due"
    voters = sum(len(each.voters) for each in received.values())
    best = None
    if objective.name and (trial := objective.best(finished)):
        ((mean, error),) = engine.estimates(
            storage.history, received, trial.params, [objective.sign]
        )
        best = {"id": trial.id, "value": trial.value, "estimate": mean}
        best["error"] = None if math.isnan(error) else error
    return {
        "site": storage.site,
        "name": federation.name,
        "fingerprint": federation.fingerprint,
        "finished": len(finished) - len(storage.imported),
        "stopped": sum(each.state == "stopped" for each in finished),
        "paused": sum(each.state == "paused" for each in finished),
        "imported": len(storage.imported),
        "pending": sorted(storage.pending),
        "enqueued": len(storage.queue()),
        "cost": storage.paid / objective.full_cost,
        "steps": federation.steps,
        "remaining": storage.remaining,
        "best": best,
        "why_no_best": objective.why_no_best(finished),
        "waiting_for": waiting_for,
        "ballots": voters if federation.has_ballots else None,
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
