"""Stores, and the readers and writers of text, JSON, TOML and CSV.

Any bytes give a value or a `FormatError`. Only `tensors` imports torch.
"""

from fedbotorch.formats.documents import check_format, parse_json, parse_toml
from fedbotorch.formats.table import Row, folded, read_table
from fedbotorch.formats.text import as_text, naming, read_text

__all__ = [
    "Row",
    "as_text",
    "check_format",
    "folded",
    "naming",
    "parse_json",
    "parse_toml",
    "read_table",
    "read_text",
]
