"""A trial as users see it."""

from dataclasses import astuple, dataclass, field, fields
from typing import Any, Literal

from fedbotorch import checks as check


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One evaluation of a site's objective.

    Attributes:
        id: Its position among the site's trials, from 0.
        params: The setting that was tried.
        value: The score as the objective returned it, or None unless it is complete.
            With several objectives it is None, and `metrics` has the scores.
        state: `"complete"`, `"stopped"` before its last step, `"failed"`, or
            `"pending"` until a `Tuner` is told.
        reason: Why it failed, or None.
        metadata: Notes. `"source"` says what chose the setting: `"start"`,
            `"enqueued"`, `"initial"`, `"random"`, `"local"` (the site's own model, with
            any shared prior), `"federated"` (a broadcast alone), `"promoted"` (a
            stopped trial's setting, run in full) or `"imported"`.
        metrics: The dict that the objective gave; over steps, the latest of each key.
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


def _restore(trial: Trial, state: list[Any]) -> None:
    """A trial that an earlier release pickled lacks the later fields."""
    defaults = astuple(Trial(id=0, params={}, value=None, state="pending"))
    values = (*state, *defaults[len(state) :])
    check.settle(
        trial, **{f.name: v for f, v in zip(fields(Trial), values, strict=True)}
    )


# Early versions of Python 3.11 would overwrite it in the class's body.
Trial.__setstate__ = _restore  # type: ignore[attr-defined]
