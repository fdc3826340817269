"""Exports tables to a CSV file, pandas, a terminal or a notebook."""

import csv
import html
import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fedbotorch import checks as check
from fedbotorch.errors import StorageError

if TYPE_CHECKING:
    import pandas as pd

# A formula after apostrophes matches too, so that escaping can always be undone.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    try:
        # An exception's text can hold a file name that is not Unicode.
        with check.path("path", path).open(
            "w", newline="", encoding="utf-8", errors="backslashreplace"
        ) as file:
            writer = csv.writer(file)
            writer.writerow(map(_escape_formula, header))
            writer.writerows(map(_escape_formula, row) for row in rows)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None


def data_frame(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> "pd.DataFrame":
    check.extra("pandas", "tutorials", "to_pandas")
    import pandas as pd

    return pd.DataFrame(list(rows), columns=header)


def cell(value: object, digits: int) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows as an HTML table, with the first row as its header."""

    def line(tag: str, row: Sequence[str]) -> str:
        cells = "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in row)
        return f"<tr>{cells}</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    return f"<table><thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>"


def _escape_formula(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unprotected(text: str) -> str:
    """Remove the apostrophe that `write_csv` may have put before a cell."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
