"""Exports tables to a CSV file, pandas, a terminal or a notebook."""

import codecs
import csv
import html
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedbotorch import checks as check
from fedbotorch.errors import printable
from fedbotorch.formats.writing import exporting

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A formula after apostrophes matches too, so that escaping can always be undone.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    with exporting(check.path("path", path)) as file:
        # An exception's text can hold a file name that is not Unicode.
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow(_escaped(printable(name)) for name in header)
        writer.writerows(map(_escaped, row) for row in rows)


def save_figure(figure: "Figure", path: Path, **options: Any) -> None:
    with exporting(path) as file:
        figure.savefig(file, format=path.suffix[1:] or None, **options)


def data_frame(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> "pd.DataFrame":
    check.extra("pandas", "tutorials", "to_pandas")
    import pandas as pd

    return pd.DataFrame(list(rows), columns=header)


def cell(value: object, digits: int) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows as an HTML table, with the first row as its header."""

    def line(tag: str, row: Sequence[str]) -> str:
        cells = "".join(f"<{tag}>{html.escape(printable(t))}</{tag}>" for t in row)
        return f"<tr>{cells}</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    return f"<table><thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>"


def _escaped(value: Any) -> Any:
    """Keep a terminal from obeying a text, and a spreadsheet from running it."""
    if not isinstance(value, str):
        return value
    # A quoted cell can hold tabs and lines, as an exception's text often does.
    text = re.sub(r"[^\t\r\n]+", lambda part: printable(part[0]), value)
    return f"'{text}" if _FORMULA.match(text) else text


def unprotected(text: str) -> str:
    """Remove the apostrophe that `write_csv` may have put before a cell."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
