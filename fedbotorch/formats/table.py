"""CSV files as people type them and spreadsheets save them."""

import csv
import io
import itertools
import os
import re
import reprlib
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.formats.numbers import decimal_mark_of, parse_number
from fedbotorch.formats.text import naming, read_text

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_CELLS = 20_000


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table.

    Attributes:
        place: The file and the line, for messages.
        cells: The text under each column that was asked for, stripped.
        decimal_mark: The file's, or "" if it leaves that open.
    """

    place: str
    cells: dict[str, str]
    decimal_mark: str

    def naming(self) -> AbstractContextManager[None]:
        """Put this row's file and line before any refusal from inside."""
        return naming(self.place)

    def number(self, column: str) -> float:
        """The cell as a number, which may be NaN or infinite. Call it in `naming`."""
        return parse_number(column, self.cells[column], self.decimal_mark)


def read_table(
    path: str | os.PathLike[str], columns: Sequence[str], *, max_rows: int = sys.maxsize
) -> Iterator[Row]:
    """The rows under the first line that names all of `columns`.

    Case and spacing in the header do not matter. Other columns, the lines above the
    header and empty rows are passed over.
    """
    text = read_text(path)
    with naming(path):
        delimiter, header_line, header = _header(text, columns)
        places = {column: _place(column, header, header_line) for column in columns}
    width = max(index for index, name in enumerate(header) if name) + 1

    def body() -> Iterator[tuple[int, dict[str, str]]]:
        count = itertools.count(1)
        with naming(path):
            for line, cells in _records(text, delimiter):
                if line <= header_line or not any(cells) or cells == header:
                    continue
                if len(cells) <= max(places.values()) or any(cells[width:]):
                    raise FormatError(
                        f"line {line} has {len(cells)} cells, but the header on line "
                        f"{header_line} has {width}"
                    )
                if next(count) > max_rows:
                    raise FormatError(
                        f"it has more than the limit of {max_rows:,} rows"
                    )
                yield line, {column: cells[at] for column, at in places.items()}

    # Without a clear case, commas between cells suggest points within them.
    mark = _decimal_mark(body(), default="," if delimiter == ";" else ".")
    return (Row(f"{path}, line {line}", cells, mark) for line, cells in body())


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the number of its first line."""
    lines = io.StringIO(text, newline="")
    # Unless strict, a quote that is never closed swallows the rows after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if len(cells) > _MAX_CELLS:
                raise csv.Error(f"it has more than {_MAX_CELLS:,} cells")
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"line {line} is not CSV: {error}") from None


def folded(text: str) -> str:
    """Text without its case, its outer spaces, or its way of composing accents."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", folded(name))


def _header(text: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, and the line and cells that name the most of `columns`."""
    wanted = {_key(column) for column in columns}
    most, nearest = 0, (",", 1, list[str]())
    for delimiter in _DELIMITERS:
        # A wrong delimiter can make nonsense of the quotes.
        with suppress(FormatError):
            records = _records(text, delimiter)
            for line, cells in itertools.islice(records, _MAX_TITLE_LINES):
                if (found := len(wanted.intersection(map(_key, cells)))) > most:
                    most, nearest = found, (delimiter, line, cells)
                if most == len(wanted):
                    return nearest
    if most == 0:
        raise FormatError(f"no header names the columns {reprlib.repr(list(columns))}")
    return nearest


def _place(column: str, header: list[str], line: int) -> int:
    places = [index for index, name in enumerate(header) if name == column] or [
        index for index, name in enumerate(header) if _key(name) == _key(column)
    ]
    if len(places) == 1:
        return places[0]
    fault = f"{len(places)} columns" if places else "no column"
    hint = "" if places else check.nearest_hint(column, header)
    raise FormatError(f"the header on line {line} has {fault} {column!r}{hint}")


def _decimal_mark(rows: Iterator[tuple[int, dict[str, str]]], default: str) -> str:
    cells = (cell for _, row in rows for cell in row.values())
    marks = set(filter(None, map(decimal_mark_of, cells)))
    return "" if len(marks) > 1 else next(iter(marks), default)
