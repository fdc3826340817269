"""A trial as users see it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from fedbotorch import pickles


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One evaluation of a site's objective.

    Attributes:
        id: Its position among the site's trials, from 0.
        params: The setting that was tried.
        value: The score as the objective returned it, or None unless it is complete.
            With several objectives it is None, and `metrics` has the scores.
        state: `"complete"`, `"stopped"` before its last step, `"failed"`, or
            `"pending"` until a `Tuner` is told its result.
        reason: Why it failed, or None.
        metadata: Notes. `"source"` says what chose the setting: `"start"`,
            `"enqueued"`, `"initial"`, `"random"`, `"local"` (the site's optimizer, with
            any shared prior), `"federated"` (a broadcast alone), `"promoted"` (a
            stopped trial's setting, run in full) or `"imported"`.
        metrics: The dict that the objective gave. If it gave one after each step, this
            has the latest value of each key.
        curve: The score after each step, or with several objectives a dict of them.
        cost: What it has used of the budget, in full trainings.
    """

    id: int
    params: dict[str, Any]
    value: float | None
    state: Literal["complete", "stopped", "failed", "pending"]
    reason: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    curve: list[Any] = field(default_factory=list)
    cost: float = 1.0

    __reduce__ = pickles.as_fields
