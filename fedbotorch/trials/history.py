"""What a site has learned from its trials, for its optimizer and its scheduler."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from fedbotorch.trials.objective import Measurement, Vector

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
        measurements: One for each finished trial, in the order of finishing.
        stopped: The points of the stopped trials.
        cache: The optimizer's. It is valid as long as finished trials are only added.
    """

    def __init__(
        self, name: str, objectives: int, margins: int, *, is_pruned: bool = False
    ) -> None:
        self.name, self.objectives, self.margins = name, objectives, margins
        self.measurements: dict[int, Measurement] = {}
        self.stopped: dict[int, Point] = {}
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

    def start(self, trial: int, x: Point) -> None:
        self._pending[trial] = pack_floats(*x)

    def finish(self, trial: int, x: Point, measurement: Measurement) -> None:
        unknown = (math.nan,) * (self.objectives + self.margins)
        self.measurements[trial] = measurement
        self._finished[trial] = pack_floats(*x, *(measurement.final or unknown), 0.0)
        if measurement.is_stopped:
            self.stopped[trial] = x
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
        """Return the scores at a rung of the finished trials that reached it."""
        curves = (each.curve for each in self.measurements.values())
        return [curve[step][: self.objectives] for curve in curves if step in curve]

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
        """Pack each finished trial's point, scores, margins and noise variance."""
        for trial, x in self.stopped.items():
            correlation = self.correlation(max(self.measurements[trial].curve))
            noise_var = _curves().noise_var(correlation)
            self._finished[trial] = pack_floats(*x, *self.estimates()[trial], noise_var)
        return b"".join(self._finished.values())

    def pending_rows(self) -> bytes:
        return b"".join(self._pending[trial] for trial in sorted(self._pending))


def pack_floats(*numbers: float) -> bytes:
    return struct.pack(f"<{len(numbers)}d", *numbers)


def _curves() -> Any:
    """Import SciPy only when it is needed, as most `site report` calls do without."""
    from fedbotorch.trials import curves

    return curves
