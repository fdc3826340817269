"""One evaluation of a site's objective, and how its score is read."""

import math
import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fedbotorch import checks as check


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One evaluation of a site's objective.

    Attributes:
        id: Its position among the site's trials, from 0.
        params: The setting that was tried.
        value: The score as the objective returned it, or None unless it is complete.
        state: `"complete"`, `"failed"`, or `"pending"` until a `Tuner` is told.
        reason: Why it failed, or None.
        metadata: Notes. `"source"` says what chose the setting: `"initial"`,
            `"random"`, `"local"` (the site's own model, with any shared prior),
            `"federated"` (a broadcast alone) or `"imported"`.
    """

    id: int
    params: dict[str, Any]
    value: float | None
    state: Literal["complete", "failed", "pending"]
    reason: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


class Outcome(NamedTuple):
    """A score, or the reason that there is none."""

    value: float | None
    reason: str | None = None
    error: Exception | None = None

    @property
    def state(self) -> Literal["complete", "failed"]:
        return "failed" if self.value is None else "complete"


def as_score(score: Any) -> float | None:
    """None, or one number of Python, NumPy or torch as a float. Else a TypeError."""
    if score is None:
        return None
    if hasattr(score, "detach"):
        score = score.detach()
    if math.prod(getattr(score, "shape", ())) != 1 or not hasattr(score, "__float__"):
        raise TypeError(
            f"the objective must return one number, not {reprlib.repr(score)}"
        )
    return float(score.item() if hasattr(score, "item") else score)


def outcome_of(call: Callable[..., Any], *args: Any) -> Outcome:
    """What came of `call(*args)`, whatever it returned or raised."""
    try:
        value = as_score(call(*args))
    except Exception as error:
        return Outcome(None, f"{type(error).__name__}: {error}", error)
    if value is None or not math.isfinite(value):
        return Outcome(None, f"the objective returned {value}")
    return Outcome(value)


def told(value: Any, reason: str | None = None) -> Outcome:
    """The outcome that a caller reports. What is no score is refused, not a failure."""
    outcome = outcome_of(lambda: value)
    if outcome.error is not None:
        check.refuse("value", "one number, or None for a failed trial", value)
    if reason is None:
        return outcome
    if outcome.value is not None:
        check.refuse("reason", "left out unless the trial failed", reason)
    return Outcome(None, check.instance("reason", reason, str))


def best_of(trials: Iterable[Trial], sign: float) -> Trial | None:
    """The first complete trial with the highest `sign * value`, or None."""
    return max(
        (trial for trial in trials if trial.state == "complete"),
        key=lambda trial: sign * (trial.value or 0.0),
        default=None,
    )
