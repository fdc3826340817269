"""Earlier trials in a CSV file: typed, or exported by this or another tuner."""

import logging
from collections import Counter
from contextlib import suppress
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError, printable
from fedbotorch.federation import Federation
from fedbotorch.formats import Row, folded, read_table
from fedbotorch.formats.export import unprotected
from fedbotorch.formats.store import PathLike
from fedbotorch.space import Choice, SearchSpace
from fedbotorch.space.parameters import Option
from fedbotorch.space.search_space import Params
from fedbotorch.trials import ObjectiveSpec
from fedbotorch.trials.objective import SEM
from fedbotorch.tuner.csv_marks import MISSING, Marks

logger = logging.getLogger("fedbotorch.tuner")

# The prefixes of `to_csv` and Optuna, Ray Tune, MLflow and scikit-learn.
_PARAMETER_PREFIXES = (
    "params_params_",
    "params_",
    "config/",
    "config/train_loop_config/",
    "params.",
    "param_",
)
_METRIC_PREFIXES = ("metrics_", "", "values_", "user_attrs_", "metrics.")


def read_trials(
    path: PathLike, federation: Federation, value: str, site: str | None = None
) -> list[tuple[Params, Any]]:
    """Return each finished row's checked setting, with its result or None.

    Rows that name a site other than `site` are skipped.
    """
    space, objective = federation.space, federation.objective
    if check.text("value", value) in space.parameters and value != "value":
        check.refuse("value", "the column of scores, not a parameter", value)
    spellings = {name: _spellings(name, space) for name in space.parameters}
    columns = {}
    for number, name in enumerate(objective.required):
        is_score = name == objective.name and (name == "value" or value != "value")
        label = value if is_score else name
        columns[name] = f"metrics_{label}" if label in space.parameters else label
        spellings[columns[name]] = [prefix + label for prefix in _METRIC_PREFIXES]
        if objective.name is None and name in objective.signs:
            spellings[columns[name]].append(f"values_{number}")
    marks = Marks(federation, site, spellings)
    optional = dict(marks.columns)
    if has_sem := objective.has_sem and SEM not in spellings:
        optional[SEM] = [prefix + SEM for prefix in _METRIC_PREFIXES]
    rows = list(
        read_table(path, spellings, optional=optional, max_rows=check.MAX_TRIALS)
    )
    trials, skipped = [], Counter[str]()
    for row, fault, early_end in zip(
        rows, marks.faults(rows), marks.early_ends(rows), strict=True
    ):
        has_failed = marks.has_failed(row)
        # A trial can fail before it has asked for all its parameters.
        if fault or (has_failed and _lacks_parameters(row, space)):
            skipped[fault or marks.state(row)] += 1
            continue
        with row.prefix_errors():
            is_stated = has_sem and folded(row.cells.get(SEM, "")) not in MISSING
            own = columns | {SEM: SEM} if is_stated else columns
            result = None if has_failed else _result(row, objective, own)
            if early_end and result is not None:
                skipped[early_end] += 1
            else:
                trials.append((_params(row, space), result))
    if skipped:
        counts = ", ".join(f"{count} {why}" for why, count in skipped.items())
        logger.warning(
            "%s: rows that are not this site's finished trials are skipped: %s.",
            path,
            counts,
        )
    return trials


def _spellings(name: str, space: SearchSpace) -> list[str]:
    """List a parameter's column names. A bare `trial`, say, may be another column."""
    prefixed = [
        p + name for p in _PARAMETER_PREFIXES if p + name not in space.parameters
    ]
    return [name, *prefixed] if name.startswith("params_") else [*prefixed, name]


def _result(row: Row, objective: ObjectiveSpec, columns: dict[str, str]) -> Any:
    if any(folded(row.cells[columns[name]]) in MISSING for name in objective.signs):
        return None
    metrics = {name: row.number(column) for name, column in columns.items()}
    return metrics if len(metrics) > 1 else metrics[objective.required[0]]


def _lacks_parameters(row: Row, space: SearchSpace) -> bool:
    with suppress(ArgumentError):
        _params(row, space)
        return False
    return any(not row.cells[name] for name in space.parameters)


def _params(row: Row, space: SearchSpace) -> Params:
    """Read a row's setting. The cell of an inactive parameter may hold anything."""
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
    """Find the option that a cell spells, exactly or else in another case or format."""
    text, number = row.cells[name], None
    if (plain := unprotected(text)) != text and plain in choice.options:
        return plain
    with suppress(ArgumentError):
        number = row.number(name)

    def resembles(option: Option) -> bool:
        if option is None:
            return folded(text) in MISSING
        if isinstance(option, bool | str):
            forms = str, printable
            return any(folded(f(plain)) == folded(f(str(option))) for f in forms)
        return option == number

    matches = [option for option in choice.options if str(option) == text]
    matches = matches or list(filter(resembles, choice.options))
    if len(matches) > 1:
        raise FormatError(f"{name} is {text!r}, which may be any of {matches}")
    return matches[0] if matches else text
