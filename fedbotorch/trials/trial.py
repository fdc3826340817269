"""A trial as users see it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fedbotorch import pickles
from fedbotorch.trials import directories


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One evaluation of a site's objective.

    Attributes:
        id: Its position among the site's trials, from 0.
        params: The setting that was tried.
        value: The score as the objective returned it, or None unless it is complete.
            With several objectives it is None, and `metrics` has the scores.
        state: `"complete"`, `"stopped"` before its last step, `"paused"` if it was
            stopped and can resume, `"failed"`, or `"pending"` while it runs.
        reason: Why it failed, or None.
        metadata: Notes. `"source"` says what chose the setting: `"start"`,
            `"enqueued"`, `"initial"`, `"random"`, `"local"` (the site's optimizer, with
            any shared prior), `"federated"` (a broadcast alone), `"promoted"` (a
            stopped trial's setting, run in full) or `"imported"`.
        metrics: The dict that the objective gave. If it gave one after each step, this
            has the latest value of each key. A failed trial keeps them.
        curve: The score of each report, or with several objectives a dict of them.
        cost: What it has used of the budget, in full trainings.
        curve_steps: The step of each report.
    """

    id: int
    params: dict[str, Any]
    value: float | None
    state: Literal["complete", "stopped", "paused", "failed", "pending"]
    reason: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    curve: list[Any] = field(default_factory=list)
    cost: float = 1.0
    curve_steps: list[int] = field(default_factory=list)
    _directory: str | None = field(default=None, repr=False, compare=False)

    __reduce__ = pickles.as_fields

    @property
    def step(self) -> int:
        """The step of its last report, or 0. A resumed training goes on from there."""
        return self.curve_steps[-1] if self.curve_steps else len(self.curve)

    @property
    def directory(self) -> Path | None:
        """Its own folder, or None if it was imported.

        The folder is made when this is first read while the trial runs.
        """
        if self._directory is None:
            return None
        is_running = self.state == "pending"
        return (
            directories.made(self._directory) if is_running else Path(self._directory)
        )
