"""Changes to one trial of a store, for commands that must not wait for torch."""

from collections.abc import Callable
from typing import NamedTuple

from fedbotorch.errors import ArgumentError, StorageError
from fedbotorch.formats.store import PathLike, existing, fact
from fedbotorch.trial import Goal
from fedbotorch.trial.goal import signs_of
from fedbotorch.tuner.rows import COLUMNS, LAYOUT, Record, save
from fedbotorch.tuner.spending import Spending

_DONE = " UNION ".join(
    f"SELECT round FROM {table}" for table in ("updates", "releases", "broadcasts")
)


class Changed(NamedTuple):
    """A trial's row, the full trainings left, and the rounds whose updates are due."""

    record: Record
    remaining: int
    due: list[int]


def change(
    path: PathLike, trial: int, how: Callable[[Record, Goal], Record]
) -> Changed:
    with (store := existing(path, LAYOUT)).opening() as db:
        if (terms := fact(db, "federation")) is None:
            raise StorageError(f"{store} holds no federation yet")
    limits = {
        n: (e.get("low"), e.get("high")) for n, e in terms.get("limits", {}).items()
    }
    goal = Goal(signs_of(terms["direction"]), limits, terms.get("steps"))
    with store.writing() as db:
        rows = db.execute(f"SELECT {COLUMNS} FROM trials")
        records = {record.id: record for record in map(Record._make, rows)}
        if (before := records.get(trial)) is None:
            raise ArgumentError(f"there is no trial {trial}")
        if (record := how(before, goal)) != before:
            save(db, record)
        spending = Spending.of(
            goal, fact(db, "trials"), (records | {trial: record}).values()
        )
        done = [round_ for (round_,) in db.execute(_DONE)]
    return Changed(record, spending.remaining, spending.due(terms["schedule"], done))
