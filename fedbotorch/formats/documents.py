"""JSON and TOML documents, within the limit on nesting."""

import inspect
import json
import re
import reprlib
import tomllib
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.formats.text import as_text

T = TypeVar("T")

_TOO_DEEP = f"it is nested deeper than the limit of {check.MAX_NESTING} levels"
# tomllib takes quadratic time over the parts of a dotted key.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{check.MAX_NESTING}}}")
# Python reads such an integer in any base but ten, and then cannot print it.
_LONG_INTEGER = re.compile(r"\b0[xob]\w{1000}")


def parse_json(text: str | bytes, limit: int) -> dict[str, Any]:
    """The object in at most `limit` bytes of JSON."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    return _parsed("JSON", decoder.decode, as_text(text, limit))


def parse_toml(text: str | bytes, limit: int) -> dict[str, Any]:
    """The table in at most `limit` bytes of TOML."""
    text = as_text(text, limit)
    if _DEEP_KEY.search(text):
        raise FormatError(_TOO_DEEP)
    if _LONG_INTEGER.search(text):
        raise FormatError("it holds an integer of more than 1,000 digits")
    return _parsed("TOML", tomllib.loads, text)


def check_format(document: dict[str, Any], name: str, newest: int) -> None:
    """Refuse a document of another kind, or of a version after `newest`."""
    if (found := document.get("format")) != name:
        raise FormatError(f"its format is {reprlib.repr(found)}, not {name!r}")
    if check.integer("version", document.get("version"), 1) > newest:
        raise FormatError(
            f"its format version is {reprlib.repr(document['version'])}, and this "
            f"release reads up to version {newest}; upgrade fedbotorch"
        )


def keywords_for(build: Callable[..., object], table: object) -> dict[str, Any]:
    """Check a table's keys against the parameters of `build`, and return the table.

    A constructor is thus the only schema of what it builds: its signature names the
    keys, and its own checks refuse wrong values. An optional key that is null is
    dropped.
    """
    if not isinstance(table, dict):
        raise FormatError(f"expected keys with values, got {reprlib.repr(table)}")
    parameters = inspect.signature(build).parameters
    for key in table:
        check.one_of("each key", key, parameters)
    required = [name for name, each in parameters.items() if each.default is each.empty]
    for name in required:
        if name not in table:
            raise FormatError(f"{name} is missing")
    return {k: v for k, v in table.items() if v is not None or k in required}


def from_table(build: Callable[..., T], table: object) -> T:
    """Call `build` with a table's keys as its keyword arguments."""
    return build(**keywords_for(build, table))


def _parsed(language: str, parse: Callable[[str], Any], text: str) -> dict[str, Any]:
    try:
        document = parse(text)
    except RecursionError:
        raise FormatError(_TOO_DEEP) from None
    except ValueError as error:
        raise FormatError(f"it is not valid {language}: {str(error)[:200]}") from None
    if not isinstance(document, dict):
        raise FormatError(f"it must hold an object, got a {type(document).__name__}")
    level: list[Any] = [document]
    for _ in range(check.MAX_NESTING):
        level = [
            item
            for parent in level
            for item in (parent.values() if type(parent) is dict else parent)
            if type(item) in (dict, list)
        ]
    if level:
        raise FormatError(_TOO_DEEP)
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {reprlib.repr(key)} is given twice")
    return members
