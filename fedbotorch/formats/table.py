"""Reads CSV files and numbers, as people type them and spreadsheets save them."""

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
from fedbotorch.errors import FormatError, printable
from fedbotorch.formats.documents import prefix_errors, read_text
from fedbotorch.formats.export import unprotected

Spellings = Mapping[str, Sequence[str]]
"""For each column, the names that a header may give it, the preferred first."""

_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
# 1,234 or 1.234 may be a decimal, or have a thousands separator.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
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
        decimal_mark: The file's decimal mark, or "" if it mixes both.
    """

    place: str
    cells: dict[str, str]
    decimal_mark: str

    def prefix_errors(self) -> AbstractContextManager[None]:
        """Prefix any `ArgumentError` from the block with this row's file and line."""
        return prefix_errors(self.place)

    def number(self, column: str) -> float:
        """Parse the cell as a number, which may be NaN or infinite."""
        return parse_number(column, self.cells[column], self.decimal_mark)


def parse_number(name: str, text: str, decimal_marks: str = ".,") -> float:
    """Parse a number with a decimal point or comma. It may be NaN or infinite.

    Args:
        decimal_marks: The marks with which 1,234 or 1.234 is read as a decimal. With
            any other mark such a number is refused.
    """
    digits = text.replace("−", "-")
    if ambiguous := _AMBIGUOUS.fullmatch(digits):
        if ambiguous[1] not in decimal_marks:
            raise FormatError(
                f"{name} is {digits!r}, which may be a decimal or a whole number; "
                "use one decimal mark in the file, and no thousands separator"
            )
    elif grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        check.refuse(name, "a number", text)


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str] | Spellings,
    *,
    optional: Spellings | None = None,
    max_rows: int = sys.maxsize,
) -> Iterator[Row]:
    """Yield the rows under the first line that names all of `columns`.

    Case and spacing in the header do not matter. Other columns, the lines above the
    header and empty rows are skipped.

    Args:
        optional: Columns that a row has only if the header names them.
    """
    text = read_text(path)
    spelled = columns if isinstance(columns, Mapping) else {c: [c] for c in columns}
    with prefix_errors(path):
        delimiter, header_line, header = _header(text, spelled)
        indices = _column_indices(spelled, optional or {}, header, header_line)
    width = max(index for index, name in enumerate(header) if name) + 1
    last = max(indices[column] for column in spelled)

    def is_misaligned(cells: list[str]) -> bool:
        if len(cells) <= last or any(cells[width:]):
            return True
        # An unquoted decimal comma splits a cell, even if the extra cell is empty.
        pairs = map(",".join, itertools.pairwise(cells[: last + 2]))
        is_long = delimiter == "," and len(cells) > len(header)
        return is_long and any(map(_SPLIT_DECIMAL.fullmatch, pairs))

    def body() -> Iterator[tuple[int, dict[str, str]]]:
        count = itertools.count(1)
        with prefix_errors(path):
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
                yield line, {c: cells[i] for c, i in indices.items() if i < len(cells)}

    mark = _decimal_mark((c for _, row in body() for c in row.values()), delimiter)
    return (Row(f"{path}, line {line}", cells, mark) for line, cells in body())


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with the number of its first line."""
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
    """Normalise case, outer spaces and accents, so that texts can be compared."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", folded(name))


def _as_written(spellings: Sequence[str]) -> list[str]:
    """Add to each name its form in an export, which escapes control characters."""
    return [form for name in spellings for form in (name, printable(name))]


def _header(text: str, columns: Spellings) -> tuple[str, int, list[str]]:
    """Return the delimiter, line number and cells of the best match for `columns`."""
    wanted = [set(map(_key, _as_written(spellings))) for spellings in columns.values()]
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


def _column_indices(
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
        matches = (index for each in spellings for index in _matches([each], names))
        if free := [index for index in matches if index not in owners]:
            owners[free[0]] = column
    return {column: index for index, column in owners.items()}


def _matches(spellings: Sequence[str], header: list[str]) -> list[int]:
    """Return the indices of the first spelling in the header, exact or else loose."""
    for form in (str, _key):
        names = list(map(form, header))
        for spelling in map(form, _as_written(spellings)):
            if spelling in names:
                return [index for index, name in enumerate(names) if name == spelling]
    return []


def _decimal_mark(cells: Iterator[str], delimiter: str) -> str:
    """Return the decimal mark of the unambiguous cells, or "" if they disagree."""
    decimals = filter(None, map(_DECIMAL.fullmatch, cells))
    marks = {match[1] for match in decimals if not _AMBIGUOUS.fullmatch(match[0])}
    # Spreadsheets that write decimal commas separate their cells with semicolons.
    default = "," if delimiter == ";" else "."
    return "" if len(marks) > 1 else next(iter(marks), default)
