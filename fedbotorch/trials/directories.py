"""The folders in which trials keep their checkpoints."""

import secrets
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedbotorch.trials import History, TrialRecord


def new_root(parent: Path | None = None) -> Path:
    """Name a folder that no other run has, by default among the temporary files."""
    return Path(parent or tempfile.gettempdir(), f"fedbotorch-{secrets.token_hex(8)}")


def made(directory: str) -> Path:
    """Make a trial's folder. A site's models are as private as its store."""
    (path := Path(directory)).parent.mkdir(0o700, parents=True, exist_ok=True)
    path.mkdir(exist_ok=True)
    return path


def surplus(
    finished: "Mapping[int, TrialRecord]", history: "History", keep: int, is_over: bool
) -> "list[TrialRecord]":
    """Return the finished trials whose folders may go, none of them resumable.

    The best `keep` complete trials stay, and all on the Pareto front. So do the best
    `keep` paused ones, until the budget `is_over`.
    """
    kept: list[int] = []
    own = [each for each in finished.values() if each.directory]
    if complete := [each.to_trial() for each in own if each.state == "complete"]:
        objective = own[0].objective
        kept += (each.id for each in objective.ranked(complete)[:keep])
        kept += () if objective.name else (t.id for t in objective.front(complete))
    if history.paused and not is_over:
        kept += sorted(history.paused, key=history.estimates().__getitem__)[-keep:]
    return [each._replace(resumable=False) for each in own if each.id not in kept]


def remove(trials: "Iterable[TrialRecord]") -> None:
    for trial in trials:
        # Another worker may be removing the same folder.
        shutil.rmtree(str(trial.directory), ignore_errors=True)
