"""What an objective gives, and what came of a trial."""

import math
import reprlib
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

from fedbotorch import checks as check

Metrics = dict[str, float]
Reading = float | Metrics


class Outcome(NamedTuple):
    """A trial's result, or its progress while it is pending.

    Attributes:
        curve: What the objective gave after each step.
        result: What it gave for the whole training, if it did not go by steps.
        paid: The steps that it has cost, or None for a full training.
    """

    state: Any = "pending"
    curve: tuple[Reading, ...] = ()
    result: Reading | None = None
    reason: str | None = None
    error: Exception | None = None
    paid: int | None = 0

    def failed(self, reason: str, error: Exception | None = None) -> "Outcome":
        """It pays for the step that it failed in, or in full if it reported none."""
        paid = len(self.curve) + 1 if self.curve else None
        return self._replace(state="failed", reason=reason, error=error, paid=paid)

    def raised(self, error: Exception) -> "Outcome":
        return self.failed(f"{type(error).__name__}: {error}", error)


def as_reading(given: Any) -> Reading | None:
    """None, one number, or a dict of numbers, all as floats. Else a TypeError."""
    if not isinstance(given, Mapping):
        return None if given is None else _as_number(given, "the objective must return")
    check.integer("the number of metrics", len(given), high=check.MAX_METRICS)
    return {
        check.text("each metric's name", name): math.nan
        if value is None
        else _as_number(value, f"the metric {name!r} must be")
        for name, value in given.items()
    }


def _as_number(value: Any, demand: str) -> float:
    """Of Python, NumPy or torch."""
    if hasattr(value, "detach"):
        value = value.detach()
    if math.prod(getattr(value, "shape", ())) != 1 or not hasattr(value, "__float__"):
        hint = ". To yield a score after each step, give the federation steps="
        raise TypeError(
            f"{demand} one number, not {reprlib.repr(value)}"
            + (hint if isinstance(value, Generator) else "")
        )
    return float(value.item() if hasattr(value, "item") else value)


class Watch:
    """Tells a broken objective from one that raises for some settings.

    Its faults are the trials that raised after more steps than any other trial ran. It
    keeps no more than those, since an exception holds on to a whole training's memory.
    """

    def __init__(self, full: int) -> None:
        self._full, self._soundest = full, 0
        self._faults: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        if outcome.error is None:
            self._soundest = max(self._soundest, self._steps(outcome))
        candidates = (*self._faults, outcome)
        self._faults = [t for t in candidates if self._steps(t) > self._soundest]

    def first_fault(self, enough: int) -> Outcome | None:
        return self._faults[0] if len(self._faults) >= enough else None

    def _steps(self, outcome: Outcome) -> int:
        return self._full if outcome.paid is None else outcome.paid
