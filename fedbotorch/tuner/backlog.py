"""Reports that come faster than the store can commit them."""

import json
import math
import time
from contextlib import suppress
from pathlib import Path

from fedbotorch.errors import StorageError
from fedbotorch.formats import writing
from fedbotorch.trials import TrialRecord

# After this many changes, a running trial is committed only once in an interval.
_PROMPT_CHANGES, _INTERVAL_SECONDS = 100, 1.0


class Backlog:
    """A running trial's changes since its last commit, in a file beside its directory.

    A commit waits for the disk several times, and adding a line to a file does not.
    The line still survives a kill, and the worker that takes the trial over reads it.

    Attributes:
        trial: The latest record that it was offered.
    """

    def __init__(self, trial: TrialRecord, is_stored: bool) -> None:
        self.trial = trial
        self._path = Path(f"{trial.directory}.backlog") if is_stored else None
        self._changes, self._committed = 0, -math.inf

    def defers(self, trial: TrialRecord) -> bool:
        """Take a change, or return False if it is time to commit it."""
        self.trial, self._changes = trial, self._changes + 1
        is_due = time.monotonic() >= self._committed + _INTERVAL_SECONDS
        if is_due or self._changes <= _PROMPT_CHANGES:
            return False
        if self._path is not None:
            try:
                self._path.parent.mkdir(0o700, exist_ok=True)
                with self._path.open("a") as file:
                    print(
                        json.dumps([trial.step, trial.latest, trial.result]), file=file
                    )
            except OSError as error:
                cause = writing.cause(error)
                raise StorageError(f"cannot write {self._path}: {cause}") from error
        return True

    def clear(self) -> None:
        """Forget the changes, once they are committed."""
        self._committed = time.monotonic()
        if self._path is not None:
            self._path.unlink(missing_ok=True)

    def recovered(self) -> TrialRecord:
        """Return the trial with the changes that its dead worker did not commit."""
        trial = self.trial
        if self._path is None or not self._path.exists():
            return trial
        # The last line may be cut short.
        with self._path.open("rb") as file, suppress(ValueError):
            for step, latest, result in map(json.loads, file):
                if step > trial.step:
                    trial = trial.with_report(step, latest)._replace(attempts=1)
                if step == trial.step:
                    trial = trial._replace(result=result)
        return trial
