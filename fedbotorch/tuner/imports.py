"""Earlier trials, from Python or a CSV file."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.federation import Federation
from fedbotorch.formats import Row, folded, read_table
from fedbotorch.formats.store import PathLike
from fedbotorch.formats.tensors import pack
from fedbotorch.space import Choice, SearchSpace
from fedbotorch.space.parameters import Option
from fedbotorch.space.search_space import Params
from fedbotorch.trial import Course, Trial
from fedbotorch.tuner.records import Records
from fedbotorch.tuner.rows import Record

# How Python, R, SQL and spreadsheets write that there is no value.
_MISSING = ("", "none", "null", "na", "n/a", "#n/a", "nan")


def save(records: Records, trials: Sequence[tuple[Params, Any]]) -> list[Trial]:
    """Import checked settings with their scores: all or none, and each only once."""
    X = records.federation.space.encode([params for params, _ in trials])
    notes, saved = json.dumps({"source": "imported"}), []
    with records.writing():
        known = {_key(each): each for each in records.imported.values()}
        for x, (params, value) in zip(X, trials, strict=True):
            number = len(records.all) - len(records.imported) + len(known)
            record = Record(number, pack(x), json.dumps(params), notes, imported=True)
            record = record.reached(Course(records.goal).told(value))
            saved.append(records.save(known.setdefault(_key(record), record)))
        check_total(records.budget, len(known))
    return saved


def _key(record: Record) -> tuple[Any, ...]:
    metrics = sorted(json.loads(record.metrics or "{}").items())
    return record.params, record.value, repr(metrics)


def check_total(budget: int, imported: int) -> None:
    name = "the budget plus the imported trials"
    check.integer(name, budget + imported, high=check.MAX_TRIALS)


def read_trials(
    path: PathLike, federation: Federation, value: str
) -> list[tuple[Params, Any]]:
    """Each row's checked setting, and its result or None."""
    space, goal = federation.space, federation.plan.goal
    if check.instance("value", value, str) in space.parameters:
        check.refuse("value", "the column of scores, not a parameter", value)
    # As `to_csv` names them.
    columns = {n: f"metrics_{n}" if n in space.parameters else n for n in goal.needed}
    if goal.name == "value" or (goal.name and value != "value"):
        columns[goal.name] = value
    wanted, trials = [*space.parameters, *columns.values()], []
    for row in read_table(path, wanted, max_rows=check.MAX_TRIALS):
        with row.naming():
            result: Any = None
            if not any(folded(row.cells[columns[n]]) in _MISSING for n in goal.signs):
                metrics = {name: row.number(column) for name, column in columns.items()}
                result = metrics if len(metrics) > 1 else metrics[goal.needed[0]]
            trials.append((_params(row, space), result))
    return trials


def _params(row: Row, space: SearchSpace) -> Params:
    """The cell of a parameter that does not exist may hold anything."""
    params: Params = {}
    for name, kind in space.parameters.items():
        if space.exists(name, params):
            cell = (
                _option(row, name, kind)
                if isinstance(kind, Choice)
                else row.number(name)
            )
            params[name] = space.axes[name].checked(name, cell)
    return params


def _option(row: Row, name: str, choice: Choice) -> Option:
    """The option that a cell spells: exactly, or else up to case and number format."""
    text, number = row.cells[name], None
    with suppress(ArgumentError):
        number = row.number(name)

    def resembles(option: Option) -> bool:
        if option is None:
            return folded(text) in _MISSING
        if isinstance(option, bool | str):
            return folded(text) == folded(str(option))
        return option == number

    matches = [option for option in choice.options if str(option) == text]
    matches = matches or list(filter(resembles, choice.options))
    if len(matches) > 1:
        raise FormatError(f"{name} is {text!r}, which may be any of {matches}")
    return matches[0] if matches else text
