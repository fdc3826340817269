"""Which trial a worker runs next: a dead worker's, a paused one, or a new one."""

import logging
import os

from fedbotorch import checks as check
from fedbotorch.errors import BudgetError
from fedbotorch.site import SiteEngine
from fedbotorch.space.subspace import Subspace
from fedbotorch.trials import TrialRecord
from fedbotorch.tuner.backlog import Backlog
from fedbotorch.tuner.mailbox import Mailbox
from fedbotorch.tuner.storage import SQLiteStorage
from fedbotorch.tuner.workers import Workers

logger = logging.getLogger("fedbotorch.tuner")

# A trial fails once this many workers have died in it without finishing a new step.
_MAX_ATTEMPTS = 2


class Dispatcher:
    """Hands out a site's trials. Use it inside a writing transaction."""

    def __init__(
        self,
        engine: SiteEngine,
        storage: SQLiteStorage,
        mailbox: Mailbox,
        workers: Workers,
    ) -> None:
        self.engine, self.storage, self.workers = engine, storage, workers
        self._mailbox = mailbox

    def hand_out(self, worker: str, resume: bool) -> TrialRecord:
        """Do `Tuner.ask`. If the trial has ended after all, the caller asks again."""
        orphans = self.orphans() if resume else []
        if not (orphans := [each for each in orphans if each.resumable]):
            return self.start(worker, resume)
        trial = self.adopt(orphans[0], worker, resume)
        # A crash may have come between a step's report and the decision about it.
        if trial.state == "pending" and self.storage.should_stop(trial):
            return self.storage.save(trial._replace(state="stopped"))
        return trial

    def hand_to_job(self, job: str | None, resume: bool) -> TrialRecord:
        """Do `Tuner.ask_detached`."""
        if job is not None:
            check.text("job", job)
            for trial in self.storage.pending.values():
                if trial.worker is None and trial.metadata.get("job") == job:
                    return trial
        trial = self.start(None, resume)
        notes = {key: note for key, note in trial.metadata.items() if key != "job"}
        notes |= {} if job is None else {"job": job}
        return self.storage.save(trial._replace(metadata=notes))

    def orphans(self) -> list[TrialRecord]:
        """Return the pending trials whose workers have died, by id."""
        watched = [t for _, t in sorted(self.storage.pending.items()) if t.worker]
        alive = self.workers.alive() if watched else set()
        return [each for each in watched if each.worker not in alive]

    def adopt(self, trial: TrialRecord, worker: str, resume: bool) -> TrialRecord:
        """Give a dead worker's trial to another, or fail it if it keeps killing."""
        trial = Backlog(trial, self.storage.store.path is not None).recovered()
        if trial.attempts >= _MAX_ATTEMPTS:
            reason = "its process died, and so did the next"
            logger.warning("Trial %d failed: %s.", trial.id, reason)
            return self.storage.save(trial.failed(reason, ChildProcessError(reason)))
        # An objective that did not keep checkpoints has none to go on from.
        has_checkpoint = trial.resumable or os.path.isdir(str(trial.directory))
        return self.storage.save(
            trial._replace(
                worker=worker,
                attempts=trial.attempts + 1,
                resumable=resume and (has_checkpoint or not trial.step),
            )
        )

    def start(self, worker: str | None, resume: bool) -> TrialRecord:
        """Store a new pending trial, or with `resume` perhaps end a trial's pause."""
        engine, storage, history = self.engine, self.storage, self.storage.history
        if not storage.remaining:
            raise BudgetError(
                f"site {storage.site!r} has used its {storage.budget} trials, of which "
                f"{len(storage.pending)} are pending. Tuner(trials=) raises the budget"
            )
        queued, history.running = storage.next_enqueued(), dict(storage.pending)
        if resume and not queued:
            (paused,) = engine.resumptions([history])
            if paused is not None:
                resumed = storage.finished[paused].resumed()
                return storage.save(resumed._replace(worker=worker))
        first = queued and Subspace.from_params(
            engine.federation.space, "the enqueued setting", queued[1]
        )
        broadcasts = self._mailbox.broadcasts(storage.db)
        (trial,) = engine.suggest([history], broadcasts, enqueued=first, resume=resume)
        if queued and trial.source == "enqueued":
            storage.dequeue(queued[0])
        return storage.save(trial._replace(id=len(storage.all), worker=worker))
