"""Where a site stands: its trials, and which updates are due."""

from typing import Any

from fedbotorch.tuner.tuner import Tuner


def status(tuner: Tuner) -> dict[str, Any]:
    """What `site status --json` prints."""
    federation, trials = tuner.federation, tuner.trials
    imported = sum(trial.metadata.get("source") == "imported" for trial in trials)
    finished = len(trials) - imported
    made = {sent.update.round for sent in tuner.sent()}
    received = {broadcast.round for broadcast in tuner.broadcasts}

    def update(round_: int, after: int) -> str:
        if round_ in made:
            return "made"
        if round_ in received:
            return "missed"
        return "due" if finished >= after else "later"

    return {
        "site": tuner.site,
        "name": federation.name,
        "fingerprint": federation.fingerprint,
        "finished": finished,
        "imported": imported,
        "pending": [trial.id for trial in tuner.pending],
        "remaining": tuner.remaining,
        "rounds": [
            {
                "round": round_,
                "after_trials": after,
                "update": update(round_, after),
                "received": round_ in received,
            }
            for round_, after in enumerate(federation.schedule)
        ],
    }
