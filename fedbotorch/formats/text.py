"""From a path or bytes to text of a bounded size."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put `place`, such as a path or a line, before any refusal from inside."""
    try:
        yield
    except ArgumentError as error:
        raise FormatError(f"{place}: {error}") from None


def read_text(path: str | os.PathLike[str], limit: int = check.MAX_FILE_BYTES) -> str:
    """The text of a file of at most `limit` bytes."""
    path = check.path("path", path)
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    with naming(path):
        return as_text(content, limit)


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
