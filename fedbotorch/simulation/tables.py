"""A simulation's trials as tables: all of them for export, and the best to read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fedbotorch.federation import Federation
from fedbotorch.formats.export import cell, counted
from fedbotorch.trials import Trial

Trials = Mapping[str, Sequence[Trial]]

_COLUMNS = ("site", "trial", "state", "value", "source", "reason")
_SHOWN_SITES = 12
_SHOWN_PARAMETERS = 6
_CELL_WIDTH = 24


def every_trial(
    federation: Federation, trials: Trials
) -> tuple[list[str], Iterator[list[Any]]]:
    """Return the header, and a row for each trial."""
    parameters, has_cost = list(federation.space.parameters), bool(federation.steps)
    given = {name: None for own in trials.values() for t in own for name in t.metrics}
    metrics = [name for name in given if name != "value"]
    header = [
        *_COLUMNS,
        *_named(parameters, "params_", [*_COLUMNS, *["cost"] * has_cost]),
    ]
    header += ["cost"] * has_cost
    header += _named(metrics, "metrics_", header)
    return header, (
        [site, t.id, t.state, t.value, t.metadata.get("source"), t.reason]
        + [t.params.get(name) for name in parameters]
        + [t.cost] * has_cost
        + [t.metrics.get(name) for name in metrics]
        for site, own in trials.items()
        for t in own
    )


def _named(names: Sequence[str], prefix: str, taken: Sequence[str]) -> list[str]:
    """Name a column for each name, adding `prefix` until it is unlike any other."""
    columns: list[str] = []
    for name in names:
        column = name
        while column in (*taken, *columns) or (column != name and column in names):
            column = prefix + column
        columns.append(column)
    return columns


def best_trials(federation: Federation, trials: Trials) -> tuple[list[list[str]], str]:
    """Return a header, a row for each of the first sites, and a note of the rest."""
    objective, parameters = federation.objective, list(federation.space.parameters)
    states = ["stopped", "failed"] if objective.steps else ["failed"]
    if any(each.state == "paused" for own in trials.values() for each in own):
        states.insert(0, "paused")
    shown = parameters[:_SHOWN_PARAMETERS]
    results = ["best", "in trial", *shown] if objective.name else ["on the front"]
    rows = [_cells(["site", "trials", *states, *results])]
    for site, own in islice(trials.items(), _SHOWN_SITES):
        found: list[Any] = ["-"] * len(results)
        if objective.name is None:
            found = [len(objective.front(own))]
        elif best := objective.best(own):
            found = [best.value, best.id, *(best.params.get(n, "-") for n in shown)]
        counts = [sum(each.state == state for each in own) for state in states]
        rows.append(_cells([site, len(own), *counts, *found]))
    hidden = {
        "more site": len(trials) - _SHOWN_SITES,
        "more parameter": len(parameters) - _SHOWN_PARAMETERS if objective.name else 0,
    }
    more = " and ".join(counted(n, noun) for noun, n in hidden.items() if n > 0)
    return rows, more and f"and {more}; to_pandas() and to_csv(path) have every trial"


def _cells(values: Iterable[Any]) -> list[str]:
    texts = (cell(value, 5) for value in values)
    texts = (text if text.isprintable() else repr(text) for text in texts)
    return [t if len(t) <= _CELL_WIDTH else t[: _CELL_WIDTH - 3] + "..." for t in texts]
