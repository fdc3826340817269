"""Reads text, JSON and TOML, within the limits on size and nesting."""

import inspect
import json
import os
import re
import reprlib
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError

T = TypeVar("T")

_TOO_DEEP = f"it is nested deeper than the limit of {check.MAX_NESTING} levels"
# tomllib takes quadratic time over the parts of a dotted key.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{check.MAX_NESTING}}}")
# Python reads such an integer in any base but ten, and then cannot print it.
_LONG_INTEGER = re.compile(r"\b0[xob]\w{1000}")
# Finding a signature takes longer than reading a small message.
_signature = lru_cache(maxsize=64)(inspect.signature)


@contextmanager
def prefix_errors(place: object) -> Iterator[None]:
    """Prefix any `ArgumentError` from the block with `place`, such as a path."""
    try:
        yield
    except ArgumentError as error:
        raise FormatError(f"{place}: {error}") from None


def read_text(path: str | os.PathLike[str], limit: int = check.MAX_FILE_BYTES) -> str:
    """Return the text of a file of at most `limit` bytes."""
    path = check.path("path", path)
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    with prefix_errors(path):
        return as_text(content, limit)


def check_secret(path: str | os.PathLike[str]) -> None:
    """Refuse the file of a secret key if anyone but its owner can read or change it."""
    if os.name == "posix" and os.stat(path).st_mode & 0o066:
        raise FormatError(
            f"others can read or change the secret key {path}. Run `chmod 600` on it, "
            "or make a new key if someone may have copied it"
        )


def as_text(content: str | bytes, limit: int) -> str:
    """Decode UTF-8, or the UTF-16 that Windows tools write, and drop a BOM."""
    if not isinstance(content, str | bytes):
        check.refuse("text", "a str or bytes", content)
    if len(content) > limit:
        raise FormatError(f"it is larger than the limit of {limit // 10**6} MB")
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FormatError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def parse_json(text: str | bytes, limit: int) -> dict[str, Any]:
    """Parse a JSON object of at most `limit` bytes."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    return _parsed("JSON", decoder.decode, as_text(text, limit))


def parse_toml(text: str | bytes, limit: int) -> dict[str, Any]:
    """Parse a TOML table of at most `limit` bytes."""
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
    parameters = _signature(build).parameters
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
