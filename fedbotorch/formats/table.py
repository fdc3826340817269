"""CSV files as people type them and spreadsheets save them."""

import csv
import io
import itertools
import os
import re
import reprlib
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.formats.export import unprotected
from fedbotorch.formats.numbers import decimal_mark_of, parse_number
from fedbotorch.formats.text import naming, read_text

Spellings = Mapping[str, Sequence[str]]
"""For each column, the names that a header may give it, the preferred first."""

_SPLIT_DECIMAL = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?")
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
    path: str | os.PathLike[str],
    columns: Sequence[str] | Spellings,
    *,
    optional: Spellings | None = None,
    max_rows: int = sys.maxsize,
) -> Iterator[Row]:
    """The rows under the first line that names all of `columns`.

    Case and spacing in the header do not matter. Other columns, the lines above the
    header and empty rows are passed over.

    Args:
        optional: Columns that a row has only if the header names them.
    """
    text = read_text(path)
    spelled = columns if isinstance(columns, Mapping) else {c: [c] for c in columns}
    with naming(path):
        delimiter, header_line, header = _header(text, spelled)
        places = _places(spelled, optional or {}, header, header_line)
    width = max(index for index, name in enumerate(header) if name) + 1
    last = max(places[column] for column in spelled)

    def is_misaligned(cells: list[str]) -> bool:
        if len(cells) <= last or any(cells[width:]):
            return True
        # A decimal comma would move the later cells along, an empty one off the end.
        pairs = map(",".join, itertools.pairwise(cells[: last + 2]))
        is_long = delimiter == "," and len(cells) > len(header)
        return is_long and any(map(_SPLIT_DECIMAL.fullmatch, pairs))

    def body() -> Iterator[tuple[int, dict[str, str]]]:
        count = itertools.count(1)
        with naming(path):
            for line, cells in _records(text, delimiter):
                if line <= header_line or not any(cells) or cells == header:
                    continue
                if is_misaligned(cells):
                    raise FormatError(
                        f"line {line} has {len(cells)} cells, but the header on line "
                        f"{header_line} has {width}"
                    )
                if next(count) > max_rows:
                    raise FormatError(
                        f"it has more than the limit of {max_rows:,} rows"
                    )
                yield (
                    line,
                    {c: cells[at] for c, at in places.items() if at < len(cells)},
                )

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


def _header(text: str, columns: Spellings) -> tuple[str, int, list[str]]:
    """The delimiter, and the line and cells that name the most of `columns`."""
    wanted = [set(map(_key, spellings)) for spellings in columns.values()]
    most, nearest = 0, (",", 1, list[str]())
    for delimiter in _DELIMITERS:
        # A wrong delimiter can make nonsense of the quotes.
        with suppress(FormatError):
            records = _records(text, delimiter)
            for line, cells in itertools.islice(records, _MAX_TITLE_LINES):
                keys = {_key(unprotected(cell)) for cell in cells}
                if (found := sum(bool(each & keys) for each in wanted)) > most:
                    most, nearest = found, (delimiter, line, cells)
                if most == len(wanted):
                    return nearest
    if most == 0:
        raise FormatError(f"no header names the columns {reprlib.repr(list(columns))}")
    return nearest


def _places(
    columns: Spellings, optional: Spellings, header: list[str], line: int
) -> dict[str, int]:
    names, owners = list(map(unprotected, header)), dict[int, str]()
    for column, spellings in columns.items():
        if len(found := _matches(spellings, names)) != 1:
            fault = f"{len(found)} columns" if found else "no column"
            hint = "" if found else check.nearest_hint(column, names)
            raise FormatError(f"the header on line {line} has {fault} {column!r}{hint}")
        if (owner := owners.setdefault(found[0], column)) != column:
            raise FormatError(
                f"the header on line {line} has one column for {owner!r} and {column!r}"
            )
    for column, spellings in optional.items():
        for place in [
            p for s in spellings for p in _matches([s], names) if p not in owners
        ][:1]:
            owners[place] = column
    return {column: place for place, column in owners.items()}


def _matches(spellings: Sequence[str], header: list[str]) -> list[int]:
    """The places of the first spelling that the header has, exactly or else nearly."""
    for form in (str, _key):
        names = list(map(form, header))
        for spelling in map(form, spellings):
            if spelling in names:
                return [place for place, name in enumerate(names) if name == spelling]
    return []


def _decimal_mark(rows: Iterator[tuple[int, dict[str, str]]], default: str) -> str:
    cells = (cell for _, row in rows for cell in row.values())
    marks = set(filter(None, map(decimal_mark_of, cells)))
    return "" if len(marks) > 1 else next(iter(marks), default)
