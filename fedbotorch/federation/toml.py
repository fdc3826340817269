"""Write a federation file in TOML, with comments."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from fedbotorch.federation.document import NONE, Document

_WIDTH = 88


def to_toml(document: Document, comments: Mapping[str, str] | None = None) -> str:
    """Render `document.of(federation)`, or a part of it.

    Args:
        comments: Text for above a key such as "trials" or "privacy.delta", or under
            "" for the top of the file. A key that is None is left out with its comment.
    """
    notes = dict(comments or {})
    lines = [*_comment(notes.pop("", "")), ""]
    tables = {key: value for key, value in document.items() if _has_tables(value)}
    rest = {key: value for key, value in document.items() if key not in tables}
    lines += _pairs(rest, notes, "")
    for key, value in tables.items():
        heading = f"[{key}]" if isinstance(value, dict) else f"[[{key}]]"
        for table in [value] if isinstance(value, dict) else value:
            lines += ["", *_comment(notes.pop(key, "")), heading]
            lines += _pairs(table, notes, f"{key}.")
    return "\n".join(lines).strip() + "\n"


def _has_tables(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict)


def _pairs(table: Document, notes: dict[str, str], prefix: str) -> Iterator[str]:
    """Each comment is used once. Only a candidate must spell out a None."""
    for key, value in table.items():
        if value is not None or prefix == "candidates.":
            yield from _comment(notes.pop(prefix + key, ""))
            yield f"{_key(key)} = {_value(value)}"


def _comment(text: str) -> Iterator[str]:
    for paragraph in text.splitlines():
        for line in textwrap.wrap(paragraph, _WIDTH - 2) or [""]:
            yield f"# {line}".rstrip()


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if value is None:
        return _value(NONE)
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float):
        return repr(value)
    # TOML spells the rest as JSON does, but forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
