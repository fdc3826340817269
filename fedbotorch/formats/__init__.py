"""Stores, and the readers and writers of text, JSON, TOML and CSV.

A reader returns a value or raises `FormatError`. Only `tensors` imports torch.
"""

from fedbotorch.formats.documents import (
    as_text,
    check_format,
    check_secret,
    parse_json,
    parse_toml,
    prefix_errors,
    read_text,
)
from fedbotorch.formats.table import Row, folded, read_table

__all__ = [
    "Row",
    "as_text",
    "check_format",
    "check_secret",
    "folded",
    "parse_json",
    "parse_toml",
    "prefix_errors",
    "read_table",
    "read_text",
]
