"""Where a site stands: its trials, and which updates are due."""

from typing import Any

from fedbotorch.tuner.records import Records


def status(records: Records) -> dict[str, Any]:
    """What `site status --json` prints, but for the diagnostics."""
    federation, goal, spending = records.federation, records.goal, records.spending
    made, received = (
        {sent.update.round for sent in records.sent()},
        records.broadcasts(),
    )

    def update(round_: int) -> str:
        if round_ in made:
            return "made"
        if round_ in received:
            return "missed"
        return "due" if round_ in spending.due(federation.schedule, ()) else "later"

    return {
        "site": records.site,
        "name": federation.name,
        "fingerprint": federation.fingerprint,
        "finished": len(records.finished) - len(records.imported),
        "stopped": sum(each.state == "stopped" for each in records.finished.values()),
        "imported": len(records.imported),
        "pending": sorted(records.pending),
        "enqueued": len(records.queue()),
        "cost": spending.paid / goal.full,
        "steps": goal.steps,
        "remaining": spending.remaining,
        "why_no_best": goal.why_no_best(records.trials(records.finished)),
        "rounds": [
            {
                "round": round_,
                "after_trials": after,
                "update": update(round_),
                "received": round_ in received,
            }
            for round_, after in enumerate(federation.schedule)
        ],
    }


def due(state: dict[str, Any]) -> list[int]:
    """The rounds of a `status` whose updates should be made now."""
    return [each["round"] for each in state["rounds"] if each["update"] == "due"]
