"""The readers of whatever comes from outside: text, JSON, TOML and CSV.

Any bytes give a value or a `FormatError`. Nothing here imports torch.
"""

from fedbotorch._files.documents import check_format, parse_json, parse_toml
from fedbotorch._files.table import Row, folded, read_table
from fedbotorch._files.text import as_text, naming, read_text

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
