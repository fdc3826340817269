"""Numbers as people type them, with a decimal point or a decimal comma."""

import re

from fedbotorch import checks as check
from fedbotorch.errors import FormatError

_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
# 1,234 or 1.234: a decimal, or a thousand?
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def parse_number(name: str, text: str, decimal_marks: str = ".,") -> float:
    """The number in `text`, which may be NaN or infinite.

    Args:
        decimal_marks: Those that make 1,234 or 1.234 a decimal. With any other mark
            such a number is refused.
    """
    digits = text.replace("−", "-")
    if either := _EITHER.fullmatch(digits):
        if either[1] not in decimal_marks:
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


def decimal_mark_of(text: str) -> str | None:
    """The point or comma in `text`, if it can only be a decimal mark."""
    decimal = _DECIMAL.fullmatch(text)
    return decimal[1] if decimal and not _EITHER.fullmatch(text) else None
