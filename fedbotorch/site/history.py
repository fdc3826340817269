"""A site's trials as they come in, and their way to a method's `Observations`."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from fedbotorch.formats.tensors import unpack
from fedbotorch.models.merit import merit
from fedbotorch.observations import Observations
from fedbotorch.site.curves import doubt_at, estimates, lowered, reliability
from fedbotorch.trial.goal import Measurement, Vector

Point = Sequence[float]


class History:
    """One site's points in the unit cube, by the ids of its trials.

    A trial is packed once, so that a whole batch becomes tensors in one copy. Repeating
    a call changes nothing.

    Args:
        objectives: How many scores a trial has.
        margins: How many margins follow them.
        is_pruned: Whether the reports of its stopped trials may be on any scale.

    Attributes:
        cache: For the method. It is valid while finished trials are only added.
        measurements: Those of the finished trials, in the order of finishing.
        stopped: The stopped trials' points.
    """

    def __init__(
        self,
        name: str,
        objectives: int = 1,
        margins: int = 0,
        *,
        is_pruned: bool = False,
    ) -> None:
        self._is_pruned = is_pruned
        self.name, self.objectives, self.margins = name, objectives, margins
        self.cache: dict[str, Any] = {}
        self.measurements: dict[int, Measurement] = {}
        self._finished: dict[int, bytes] = {}
        self._pending: dict[int, bytes] = {}
        self._abandoned: dict[int, bytes] = {}
        self.stopped: dict[int, Point] = {}
        # What follows from the curves, until the next trial finishes.
        self._estimates: dict[int, Vector] | None = None
        self._reliability: dict[int, float] = {}

    def __len__(self) -> int:
        """The number of finished trials."""
        return len(self._finished)

    def start(self, trial: int, x: Point) -> None:
        self._pending[trial] = _packed(*x)

    def finish(self, trial: int, x: Point, measurement: Measurement) -> None:
        unknown = (math.nan,) * (self.objectives + self.margins)
        self.measurements[trial] = measurement
        self._finished[trial] = _packed(*x, *(measurement.final or unknown), 0.0)
        if measurement.is_stopped:
            self.stopped[trial] = x
        self._estimates, self._reliability = None, {}
        for over in (trial, *self._abandoned):
            self._pending.pop(over, None)

    def abandon(self, trial: int, x: Point) -> None:
        """A point gets one more try, and then stays pending until a trial finishes.

        So a setting that cannot be run is passed, and none is avoided for good.
        """
        point = self._abandoned[trial] = _packed(*x)
        self._pending.pop(trial, None)
        if list(self._abandoned.values()).count(point) > 1:
            self._pending[trial] = point

    def count(self, x: Point) -> int:
        """How many of its trials lie at `x`, pending ones included."""
        point, rows = _packed(*x), (*self._finished.values(), *self._pending.values())
        return sum(row.startswith(point) for row in rows)

    def extends(self, earlier: "History") -> bool:
        """Whether its finished trials are those of `earlier`, and then perhaps more."""
        return self._finished_rows().startswith(earlier._finished_rows())

    def estimates(self) -> dict[int, Vector]:
        """The final vector to expect of each stopped trial."""
        if self._estimates is None:
            self._estimates = estimates(self.measurements)
            if self._is_pruned:
                self._estimates = lowered(self._estimates, self.measurements)
        return self._estimates

    def reliability(self, step: int) -> float:
        """The expected correlation of the scores after `step` with the final ones."""
        if step not in self._reliability:
            trials = self.measurements.values()
            self._reliability[step] = reliability(trials, step, self.objectives)
        return self._reliability[step]

    def _finished_rows(self) -> bytes:
        """Each trial's point, its vector, and the doubt about that."""
        for trial, x in self.stopped.items():
            doubt = doubt_at(self.reliability(max(self.measurements[trial].curve)))
            self._finished[trial] = _packed(*x, *self.estimates()[trial], doubt)
        return b"".join(self._finished.values())

    def _pending_rows(self) -> bytes:
        return b"".join(self._pending[trial] for trial in sorted(self._pending))


def observations(histories: Sequence[History], dim: int) -> Observations:
    """Of sites with equally many finished trials, and equally many pending ones."""
    size, first = len(histories), histories[0]
    finished = b"".join(each._finished_rows() for each in histories)
    pending = b"".join(each._pending_rows() for each in histories)
    widths = [dim, first.objectives, first.margins, 1]
    rows = unpack(finished, size, len(first), sum(widths))
    X, scores, margins, doubt = (part.contiguous() for part in rows.split(widths, -1))
    is_plain = first.objectives + first.margins == 1 or not len(first)
    return Observations(
        X=X,
        Y=scores[..., 0] if is_plain else merit(scores, margins),
        pending=unpack(pending, size, -1, dim) if pending else None,
        doubt=doubt[..., 0] if doubt.any() else None,
        objectives=None if is_plain else scores,
        margins=None if is_plain else margins,
    )


def _packed(*numbers: float) -> bytes:
    return struct.pack(f"<{len(numbers)}d", *numbers)
