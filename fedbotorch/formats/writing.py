"""Writes files whole or not at all, and overwrites one only when forced to."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fedbotorch.errors import ArgumentError, StorageError

FULL = "the disk is full"
_CAUSES = {
    errno.ENOSPC: FULL,
    errno.EDQUOT: f"{FULL}, or your quota on it",
    errno.EFBIG: f"{FULL}, or limits the size of a file",
}
_SQLITE = b"SQLite format 3\0"


def cause(error: OSError) -> str:
    """Say why a file could not be written."""
    said = error.strerror or str(error)
    return f"{_CAUSES[error.errno]} ({said})" if error.errno in _CAUSES else said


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
    try:
        with _drafting(path, secret=secret) as draft:
            draft.write_bytes(text.encode())
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {cause(error)}") from None


@contextmanager
def exporting(path: Path) -> Iterator[BinaryIO]:
    """Open an export. An old file keeps its mode, and stays until this one is whole."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, cannot be replaced.
            with path.open("wb") as file:
                yield file
            return
        if is_database(path):
            raise StorageError(f"{path} is a database, which no export replaces")
        if path.exists() and not os.access(path, os.W_OK):
            raise StorageError(f"cannot write {path}: it is read-only")
        with _drafting(path, secret=path.exists()) as draft, draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
    except OSError as error:
        raise StorageError(f"cannot write {path}: {cause(error)}") from None


@contextmanager
def creating(path: Path) -> Iterator[Path | None]:
    """Yield the draft of a new secret file, or None if the file exists.

    Of the processes that create one file at once, one gets a draft, and the others
    wait for it.
    """
    if not path.exists():
        from filelock import FileLock

        check_folder(path)
        lock = path.with_name(f".{path.name}.lock")
        try:
            # A soft lock would outlive a killed process.
            with FileLock(lock, fallback_to_soft=False):
                if not path.exists():
                    with _drafting(path, secret=True) as draft:
                        yield draft
                        if path.exists():
                            raise StorageError(f"another program has just made {path}")
                    return
        finally:
            with suppress(OSError):
                lock.unlink()
    yield None


@contextmanager
def _drafting(path: Path, *, secret: bool) -> Iterator[Path]:
    """Yield an empty file, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".fedbotorch-{secrets.token_hex(8)}")
    descriptor = os.open(
        draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if secret else 0o666
    )
    try:
        with open(descriptor, "wb"):
            yield draft
            os.fsync(descriptor)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    # This keeps a power cut from undoing the rename, where a folder can be synced.
    with suppress(OSError):
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
