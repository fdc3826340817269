"""Writes files atomically, and overwrites one only when forced to."""

import os
import secrets
from pathlib import Path

from fedbotorch.errors import ArgumentError

_SQLITE = b"SQLite format 3\0"


def check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def check_target(path: Path | None, text: str | None = None, *, force: bool) -> None:
    """Refuse a path that cannot be written, or whose file would be lost.

    Call it before a step that cannot be undone.

    Args:
        text: What will be written, if known. A file with exactly this text may be
            overwritten, so that a command can be run again.
    """
    if path is None:
        return
    check_folder(path)
    if not path.exists():
        return
    if not path.is_file():
        raise ArgumentError(f"cannot write {path}: it is not an ordinary file")
    if is_database(path):
        raise ArgumentError(f"{path} is a database, which not even --force replaces")
    content = None if text is None else text.encode()
    with path.open("rb") as file:
        held = file.read(len(content or b"") + 1)
    if held != content and not force:
        raise ArgumentError(
            f"{path} exists. Give another name, or --force to replace it"
        )


def write(path: Path, text: str, *, force: bool, secret: bool = False) -> None:
    """Write `text` atomically. Only its owner can read a `secret` file."""
    check_target(path, text, force=force)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".fedbotorch-{secrets.token_hex(8)}")
    try:
        draft.touch(0o600 if secret else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
