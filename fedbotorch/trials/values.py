"""What an objective gives, as Python floats."""

import json
import math
import reprlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.trials.objective import SEM, Metrics, ObjectiveSpec

Value = float | Metrics
"""What an objective returns or reports: a score, or a dict of metrics."""


def as_value(given: Any) -> Value | None:
    """Convert what an objective gave to Python floats, or raise a TypeError."""
    if not isinstance(given, Mapping):
        return None if given is None else _as_float(given, "the objective must return")
    check.integer("the number of metrics", len(given), high=check.MAX_METRICS)
    return {
        check.text("each metric's name", name): math.nan
        if value is None
        else _as_float(value, f"the metric {name!r} must be")
        for name, value in given.items()
    }


def _as_float(value: Any, demand: str) -> float:
    """Take one number of Python, NumPy or torch."""
    if hasattr(value, "detach"):
        value = value.detach()
    if math.prod(getattr(value, "shape", ())) != 1 or not hasattr(value, "__float__"):
        hint = ". To yield a score after each step, give the federation steps="
        raise TypeError(
            f"{demand} one number, not {reprlib.repr(value)}"
            + (hint if isinstance(value, Generator) else "")
        )
    return float(value.item() if hasattr(value, "item") else value)


def checked_value(given: Any) -> Value | None:
    try:
        return as_value(given)
    except TypeError:
        wanted = "one number, a dict of numbers, or None for a failed trial"
        check.refuse("value", wanted, given)


def why_not_finite(metrics: Metrics, names: Sequence[str]) -> str | None:
    """Name the first of some metrics that is not finite. A missing one is refused."""
    for name in names:
        if name not in metrics:
            hint = check.nearest_hint(name, metrics).replace("did you mean", "is it")
            raise ArgumentError(
                f"the objective gave no metric {name!r}, only {list(metrics)}{hint}"
            )
    gaps = (name for name in names if not math.isfinite(metrics[name]))
    return next((f"the objective gave {metrics[n]} for {n!r}" for n in gaps), None)


def why_unusable(objective: ObjectiveSpec, value: Value | None) -> str | None:
    """Say why a value fails its trial. One that lacks an objective is refused."""
    if isinstance(value, dict):
        if objective.has_sem and value.get(SEM, 0.0) < 0:
            check.refuse(f"the metric {SEM!r}", "at least 0", value[SEM])
        return why_not_finite(value, list(objective.signs))
    if value is None or not math.isfinite(value):
        return f"the objective returned {value}"
    objective.as_metrics(value)
    return None


def merged(objective: ObjectiveSpec, earlier: Value | None, later: Value) -> Value:
    """Return the latest value of each metric, or a bare score if all were bare."""
    if not isinstance(earlier, dict):
        return later
    # A standard error belongs to the score that it came with.
    stale = SEM if objective.has_sem else None
    kept = {name: number for name, number in earlier.items() if name != stale}
    return kept | objective.as_metrics(later)


def are_equal(objective: ObjectiveSpec, one: Value | None, other: Value | None) -> bool:
    if one is None or other is None:
        return False
    # They are compared as text, since NaN differs from itself.
    both = map(objective.as_metrics, (one, other))
    return len({json.dumps(each, sort_keys=True) for each in both}) == 1
