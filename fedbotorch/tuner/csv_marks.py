"""The columns by which a CSV file marks rows that are not a site's finished trials."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from fedbotorch.errors import ArgumentError, printable
from fedbotorch.federation import Federation
from fedbotorch.formats import Row, folded
from fedbotorch.formats.export import unprotected

# How Python, R, SQL and spreadsheets write that there is no value.
MISSING = ("", "none", "null", "na", "n/a", "#n/a", "nan")
# How a state begins, once only its letters are left.
_FINISHED = ("complete", "finished", "terminated", "succe", "done")
_FAILED = ("fail", "error", "crash", "oom", "outofmemory", "diverged")
_UNFINISHED = (
    *("prune", "stop", "earlystop", "kill", "abandon", "abort", "cancel", "preempt"),
    *("interrupt", "timeout", "timedout", "nodefail", "incomplete", "unfinished"),
    *("paused", "suspended", "running", "inprogress", "waiting", "pending", "queued"),
    *("requeued", "scheduled", "candidate", "staged"),
)
# Ray Tune and scikit-learn show only by these columns that they stopped a row.
_RUNGS = ("training_iteration", "n_resources", "iter")
# Where the state says that a row finished, these may be its best epoch or its patience.
_PROGRESS = ("epoch", "epochs", "step", "steps")
_LENGTHS = ("epochs", "n_epochs", "num_epochs", "max_epochs", "num_train_epochs")


class Marks:
    """Reads each row's state, its site and how long it trained.

    Args:
        taken: The names of the columns that hold parameters and scores.

    Attributes:
        columns: The spellings of the optional columns, as `read_table` takes them.
    """

    def __init__(
        self, federation: Federation, site: str | None, taken: Collection[str]
    ) -> None:
        self._federation, self._site = federation, site
        sites = ["site", "config/site", "params.site", "tags.site", "user_attrs_site"]
        spellings = {
            "state": ["state", "status", "trial_status"],
            "site": sites,
            **{name: [name, f"metrics.{name}"] for name in (*_RUNGS, *_PROGRESS)},
            "length": [f"config/{name}" for name in _LENGTHS],
        }
        # A parameter may have any of these names.
        self._suffix = ""
        while any(name + self._suffix in taken for name in spellings):
            self._suffix += " "
        self.columns = {name + self._suffix: each for name, each in spellings.items()}

    def state(self, row: Row) -> str:
        """Return the letters of a state such as `TrialState.FAIL` or `Timed out`."""
        text = folded(self._cell(row, "state")).rstrip(".").rpartition(".")[-1]
        return "" if text in MISSING else re.sub(r"[\W\d_]", "", text)

    def has_failed(self, row: Row) -> bool:
        return self.state(row).startswith(_FAILED)

    def faults(self, rows: Sequence[Row]) -> list[str | None]:
        """Say for each row why it is another site's or has not ended, or give None."""
        # A column that calls some rows finished calls the others something else.
        is_explicit = any(self.state(row).startswith(_FINISHED) for row in rows)

        def fault(row: Row) -> str | None:
            if self._is_foreign(row):
                return f"of another site than {self._site!r}"
            state = self.state(row)
            is_other = is_explicit and not state.startswith(_FINISHED + _FAILED)
            return state if state.startswith(_UNFINISHED) or is_other else None

        return [fault(row) or None for row in rows]

    def early_ends(self, rows: Sequence[Row]) -> list[str | None]:
        """Say for each row that trained for less than a full training, or give None."""
        for name in (*_RUNGS, *_PROGRESS):
            done = [None if self._is_foreign(r) else self._count(r, name) for r in rows]
            if known := [count for count in done if count is not None]:
                break
        else:
            return [None] * len(rows)
        longest = max(known)
        if name == "training_iteration":
            longest = max(longest, self._federation.steps or 0)
        # Where the number of epochs is a setting, each row has a full length of its
        # own, provided that the column counts epochs. `epoch` may count from 0.
        lengths = [self._length(row) for row in rows]
        pairs = [(n, of) for n, of in zip(done, lengths, strict=True) if n and of]
        slack = min((of - n for n, of in pairs), default=None)
        counts_epochs = slack == 0 or (slack == 1 and name == "epoch")

        def end(row: Row, count: float | None, length: float | None) -> str | None:
            full = length - (slack or 0) if length and counts_epochs else longest
            is_vouched = name in _PROGRESS and self.state(row).startswith(_FINISHED)
            if count is None or count >= full or is_vouched:
                return None
            return f"with {name} below {full:g}"

        return list(map(end, rows, done, lengths))

    def _cell(self, row: Row, name: str) -> str:
        return row.cells.get(name + self._suffix, "")

    def _is_foreign(self, row: Row) -> bool:
        named = unprotected(self._cell(row, "site"))
        if self._site is None or not named:
            return False
        if named in self._federation.sites:
            return named != self._site
        return folded(printable(named)) != folded(printable(self._site))

    def _count(self, row: Row, name: str) -> float | None:
        # Any other column may be one of the user's own, with text in it.
        return _number(row, name + self._suffix, name == "training_iteration")

    def _length(self, row: Row) -> float | None:
        """Return the number of epochs that a row was to train for, if it says so."""
        tuned = (name for name in _LENGTHS if name in self._federation.space.parameters)
        return _number(row, next(tuned, "length" + self._suffix), False)


def _number(row: Row, column: str, is_strict: bool) -> float | None:
    """Read an optional cell. Text is refused if `is_strict`, and else ignored."""
    if folded(row.cells.get(column, "")) in MISSING:
        return None
    with row.prefix_errors() if is_strict else suppress(ArgumentError):
        return row.number(column)
    return None
