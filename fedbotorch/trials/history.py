"""What a site has learned from its trials, for its optimizer and its scheduler."""

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fedbotorch.trials.objective import Measurement, Vector

if TYPE_CHECKING:
    from fedbotorch.trials.record import TrialRecord

Point = Sequence[float]


class History:
    """One site's points in the unit cube and their measurements, by trial id.

    Each trial is packed into bytes once, so that a whole batch of sites becomes tensors
    in one copy. Repeating a call changes nothing.

    Args:
        objectives: How many scores a trial has.
        margins: How many margins follow the scores.
        is_pruned: Whether Optuna stopped the trials, whose reports may then be on
            another scale than their final scores.

    Attributes:
        measurements: One for each finished trial, in the order of finishing. A
            resumed trial keeps its place, and its last one until it finishes again.
        stopped: The points of the stopped and the paused trials.
        running: The other trials that run now, while a scheduler is being asked.
        cache: The optimizer's. It is valid as long as finished trials are only added.
    """

    def __init__(
        self, name: str, objectives: int, margins: int, *, is_pruned: bool = False
    ) -> None:
        self.name, self.objectives, self.margins = name, objectives, margins
        self.measurements: dict[int, Measurement] = {}
        self.stopped: dict[int, Point] = {}
        self.running: dict[int, TrialRecord] = {}
        self.cache: dict[str, Any] = {}
        self._is_pruned = is_pruned
        self._finished: dict[int, bytes] = {}
        self._pending: dict[int, bytes] = {}
        self._abandoned: dict[int, bytes] = {}
        # These follow from the curves, and hold until the next trial finishes.
        self._estimates: dict[int, Vector] | None = None
        self._correlations: dict[int, float] = {}

    def __len__(self) -> int:
        """Count the finished trials."""
        return len(self._finished)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cache, whose tensors would make a worker import torch."""
        return vars(self) | {"cache": {}}

    @property
    def paused(self) -> list[int]:
        """The ids of the trials that can resume now."""
        waiting = (trial for trial in self.stopped if trial not in self.running)
        return [trial for trial in waiting if self.measurements[trial].is_paused]

    def start(self, trial: int, x: Point) -> None:
        self._pending[trial] = pack_floats(*x)

    def finish(self, trial: int, x: Point, measurement: Measurement) -> None:
        unknown = (math.nan,) * (self.objectives + self.margins)
        if self.measurements.get(trial, measurement) is not measurement:
            self.cache.clear()
        self.measurements[trial] = measurement
        final = measurement.final or unknown
        self._finished[trial] = pack_floats(*x, *final, 0.0, measurement.sem)
        if measurement.is_stopped:
            self.stopped[trial] = x
        else:
            self.stopped.pop(trial, None)
        self._estimates, self._correlations = None, {}
        for over in (trial, *self._abandoned):
            self._pending.pop(over, None)

    def abandon(self, trial: int, x: Point) -> None:
        """Free a point. If it is abandoned twice, it is pending until a trial finishes.

        So the optimizer gets past a setting that cannot be run, and avoids none for
        good.
        """
        if self.measurements.pop(trial, None) is not None:
            # A broken objective's failed trial is taken back.
            self.cache.clear()
        self._finished.pop(trial, None)
        self.stopped.pop(trial, None)
        point = self._abandoned[trial] = pack_floats(*x)
        self._pending.pop(trial, None)
        if list(self._abandoned.values()).count(point) > 1:
            self._pending[trial] = point

    def is_pending(self, trial: int) -> bool:
        return trial in self._pending

    def count(self, x: Point) -> int:
        """Count the finished and pending trials at `x`."""
        point = pack_floats(*x)
        rows = (*self._finished.values(), *self._pending.values())
        return sum(row.startswith(point) for row in rows)

    def extends(self, earlier: "History") -> bool:
        """Tell whether its finished trials begin with all those of `earlier`."""
        return self.finished_rows().startswith(earlier.finished_rows())

    def scores_at(self, step: int) -> list[Vector]:
        """Return the scores at a rung of the trials that reached it, running or not."""
        return [each[: self.objectives] for each in self.vectors_at(step).values()]

    def vectors_at(self, step: int) -> dict[int, Vector]:
        """Return `scores_at` by trial id, with the margins after the scores."""
        finished = self.measurements.items()
        vectors = {key: t.curve[step] for key, t in finished if step in t.curve}
        running = self.running.items()
        return vectors | {
            key: t.vector_at(step) for key, t in running if t.step >= step
        }

    def estimates(self) -> dict[int, Vector]:
        """Return the final scores and margins to expect of each stopped trial."""
        if self._estimates is None:
            self._estimates = _curves().estimates(self.measurements, self._is_pruned)
        return self._estimates

    def correlation(self, step: int) -> float:
        """Estimate the correlation of the scores after `step` with the final ones."""
        if step not in self._correlations:
            trials, count = self.measurements.values(), self.objectives
            self._correlations[step] = _curves().correlation(trials, step, count)
        return self._correlations[step]

    def finished_rows(self) -> bytes:
        """Pack each finished trial's point, scores, margins, noise variance and sem."""
        for trial, x in self.stopped.items():
            correlation = self.correlation(max(self.measurements[trial].curve))
            noise_var = _curves().noise_var(correlation)
            estimate, sem = self.estimates()[trial], self.measurements[trial].sem
            self._finished[trial] = pack_floats(*x, *estimate, noise_var, sem)
        return b"".join(self._finished.values())

    def pending_rows(self) -> bytes:
        return b"".join(self._pending[trial] for trial in sorted(self._pending))


def pack_floats(*numbers: float) -> bytes:
    return struct.pack(f"<{len(numbers)}d", *numbers)


def _curves() -> Any:
    """Import SciPy only when it is needed, as most `site report` calls do without."""
    from fedbotorch.trials import curves

    return curves
