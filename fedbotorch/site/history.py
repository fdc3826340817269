"""A site's trials as they come in, and their way to a method's `Observations`."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from fedbotorch.formats.tensors import unpack
from fedbotorch.observations import Observations

Point = Sequence[float]


class History:
    """One site's points in the unit cube, by the ids of its trials.

    A trial is packed once, so that a whole batch becomes tensors in one copy. Repeating
    a call changes nothing.

    Args:
        sign: The factor that makes higher scores better.

    Attributes:
        cache: For the method. It is valid while finished trials are only added.
    """

    def __init__(self, name: str, sign: float) -> None:
        self.name, self._sign = name, sign
        self.cache: dict[str, Any] = {}
        self._finished: dict[int, bytes] = {}
        self._pending: dict[int, bytes] = {}

    def __len__(self) -> int:
        """The number of finished trials."""
        return len(self._finished)

    def start(self, trial: int, x: Point) -> None:
        self._pending[trial] = _packed(*x)

    def finish(self, trial: int, x: Point, value: float | None) -> None:
        """`value` is the objective's, or None for a failure."""
        score = math.nan if value is None else self._sign * value
        self._finished[trial] = _packed(*x, score)
        self.drop(trial)

    def drop(self, trial: int) -> None:
        """It is no longer pending."""
        self._pending.pop(trial, None)

    def holds(self, x: Point) -> bool:
        point, rows = _packed(*x), (*self._finished.values(), *self._pending.values())
        return any(row.startswith(point) for row in rows)

    def extends(self, earlier: "History") -> bool:
        """Whether its finished trials are those of `earlier`, and then perhaps more."""
        return self._finished_rows().startswith(earlier._finished_rows())

    def _finished_rows(self) -> bytes:
        return b"".join(self._finished.values())

    def _pending_rows(self) -> bytes:
        return b"".join(self._pending[trial] for trial in sorted(self._pending))


def observations(histories: Sequence[History], dim: int) -> Observations:
    """Of sites with equally many finished trials, and equally many pending ones."""
    size, count = len(histories), len(histories[0])
    finished = b"".join(each._finished_rows() for each in histories)
    pending = b"".join(each._pending_rows() for each in histories)
    rows = unpack(finished, size, count, dim + 1)
    return Observations(
        X=rows[..., :dim].contiguous(),
        Y=rows[..., dim].contiguous(),
        pending=unpack(pending, size, -1, dim) if pending else None,
    )


def _packed(*numbers: float) -> bytes:
    return struct.pack(f"<{len(numbers)}d", *numbers)
