"""Prints results to stdout, and notes, warnings and progress bars to stderr."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from fedbotorch.errors import printable

Bar = Callable[[int, int], None]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
NO_PRIVACY = "this federation has no privacy: no noise hides the sites' updates."


@contextmanager
def progress_bars() -> Iterator[Callable[[str], Bar]]:
    """Yield a function that adds a bar and returns its `update(done, total)`."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True)) as bars:

        def add(label: str) -> Bar:
            task = bars.add_task(escape(printable(label)), total=None)
            return lambda done, total: bars.update(task, completed=done, total=total)

        yield add


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        side: Any = "right" if number else "left"
        table.add_column(printable(name), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    if title:
        console.print(_by_lines(title))
    console.print(table)


def print_data(data: dict[str, Any]) -> None:
    """Print one line of JSON."""
    typer.echo(json.dumps(_finite(data), allow_nan=False))


def print_facts(facts: Mapping[str, object]) -> None:
    """Print each label and its value in two columns, and skip empty values."""
    facts = {label: value for label, value in facts.items() if value}
    width = max(map(len, facts))
    for label, text in facts.items():
        line(f"{label:<{width}}  {text}")


def line(text: str) -> None:
    typer.echo(printable(text))


def note(message: str) -> None:
    typer.echo(_by_lines(message), err=True)


def _by_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def show(data: dict[str, Any], as_json: bool, in_words: Callable[..., None]) -> None:
    (print_data if as_json else in_words)(data)


def warn(message: str) -> None:
    note(f"Warning: {printable(message)}")


def ask_to_compare(fingerprint: str) -> None:
    note(
        "Compare this whole fingerprint with the other parties', by a channel that the "
        f"server does not control: {fingerprint}"
    )


def _finite(value: Any) -> Any:
    """Replace infinity and NaN, which JSON lacks, with null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def spread(repeats: int, unit: str, *, counted: bool = True) -> str:
    """Return the words after "mean" in a heading. One repeat has no standard error."""
    if repeats == 1:
        return f", for one {unit}"
    count = f"{repeats:,} " if counted else ""
    return f" ± standard error over {count}{unit}s"
