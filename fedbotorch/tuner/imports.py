"""Earlier trials, from Python or a CSV file."""

import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.formats import Row, folded, read_table
from fedbotorch.formats.store import PathLike
from fedbotorch.formats.tensors import pack
from fedbotorch.space import Choice, SearchSpace
from fedbotorch.space.parameters import Option
from fedbotorch.space.search_space import Params
from fedbotorch.trial import Trial, told
from fedbotorch.tuner.records import Record, Records

# How Python, R, SQL and spreadsheets write that there is no value.
_MISSING = ("", "none", "null", "na", "n/a", "#n/a", "nan")


def save(records: Records, trials: Sequence[tuple[Params, Any]]) -> list[Trial]:
    """Import checked settings with their scores: all or none, and each only once."""
    X = records.federation.space.encode([params for params, _ in trials])
    notes, saved = json.dumps({"source": "imported"}), []
    with records.writing():
        known = {(each.params, each.value): each for each in records.imported.values()}
        ids = itertools.count(len(records.all))
        for x, (params, value) in zip(X, trials, strict=True):
            text, outcome = json.dumps(params), told(value)
            if (key := (text, outcome.value)) not in known:
                record = Record(next(ids), pack(x), text, notes, imported=True)
                known[key] = record.finished(outcome)
                records.save(known[key])
            saved.append(known[key].trial())
        check_total(records.budget, len(known))
    return saved


def check_total(budget: int, imported: int) -> None:
    name = "the budget plus the imported trials"
    check.integer(name, budget + imported, high=check.MAX_TRIALS)


def read_trials(
    path: PathLike, space: SearchSpace, value: str
) -> list[tuple[Params, float | None]]:
    """Each row's checked setting, and its score or None."""
    if check.instance("value", value, str) in space.parameters:
        check.refuse("value", "the column of scores, not a parameter", value)
    trials = []
    for row in read_table(path, [*space.parameters, value], max_rows=check.MAX_TRIALS):
        with row.naming():
            is_missing = folded(row.cells[value]) in _MISSING
            trials.append(
                (_params(row, space), None if is_missing else row.number(value))
            )
    return trials


def _params(row: Row, space: SearchSpace) -> Params:
    return {
        name: space.axes[name].checked(
            name,
            _option(row, name, kind) if isinstance(kind, Choice) else row.number(name),
        )
        for name, kind in space.parameters.items()
    }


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
