"""A simulation's trials as tables: all of them for export, and the best to read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fedbotorch.formats.export import cell, counted
from fedbotorch.trial import Trial

Trials = Mapping[str, Sequence[Trial]]

_COLUMNS = ("site", "trial", "state", "value", "source", "reason")
_SHOWN_SITES = 12
_SHOWN_PARAMETERS = 6
_CELL_WIDTH = 24


def every_trial(
    trials: Trials, parameters: Sequence[str]
) -> tuple[list[str], Iterator[list[Any]]]:
    """The header, and a row for each trial."""
    header = list(_COLUMNS)
    for name in parameters:
        column = name
        while column in header or (column != name and column in parameters):
            column = f"params_{column}"
        header.append(column)
    return header, (
        [site, t.id, t.state, t.value, t.metadata.get("source"), t.reason]
        + [t.params[name] for name in parameters]
        for site, own in trials.items()
        for t in own
    )


def best_trials(
    trials: Trials, best: Mapping[str, Trial | None], parameters: Sequence[str]
) -> tuple[list[list[str]], str]:
    """A header, a row for each of the first sites, and a note of what is left out."""
    shown = parameters[:_SHOWN_PARAMETERS]
    rows = [_cells(["site", "trials", "failed", "best", "in trial", *shown])]
    for site, own in islice(trials.items(), _SHOWN_SITES):
        found: list[Any] = ["-"] * (2 + len(shown))
        if trial := best[site]:
            found = [trial.value, trial.id, *(trial.params[name] for name in shown)]
        failed = sum(each.state == "failed" for each in own)
        rows.append(_cells([site, len(own), failed, *found]))
    hidden = {
        "more site": len(trials) - _SHOWN_SITES,
        "more parameter": len(parameters) - _SHOWN_PARAMETERS,
    }
    more = " and ".join(counted(n, noun) for noun, n in hidden.items() if n > 0)
    return rows, more and f"and {more}; to_pandas() and to_csv(path) have every trial"


def _cells(values: Iterable[Any]) -> list[str]:
    texts = (cell(value, 5) for value in values)
    texts = (text if text.isprintable() else repr(text) for text in texts)
    return [t if len(t) <= _CELL_WIDTH else t[: _CELL_WIDTH - 3] + "..." for t in texts]
