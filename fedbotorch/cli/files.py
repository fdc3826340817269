"""The files that commands write and read. A file appears whole, or not at all."""

import hashlib
import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from fedbotorch import _checks as check
from fedbotorch._files import naming, read_text
from fedbotorch.errors import ArgumentError
from fedbotorch.messages import Broadcast, Update

Message = TypeVar("Message", Update, Broadcast)

FederationFile = Annotated[
    Path, typer.Argument(metavar="FEDERATION", help="The federation file.")
]
Round = Annotated[int, typer.Argument(metavar="ROUND", help="The round, from 0.")]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write here, instead of to stdout.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing file.")]

_SQLITE = b"SQLite format 3\0"


def check_store(path: Path, maker: str) -> None:
    if not path.exists():
        raise ArgumentError(f"{path} does not exist; `fedbotorch {maker}` makes it")


def check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")


def check_target(path: Path | None, text: str | None = None, *, force: bool) -> None:
    """Refuse a path that cannot be written, or whose file would be lost.

    Call it before a step that cannot be undone.

    Args:
        text: What will be written, if known. A file that holds just that is no loss,
            so a command can be run again.
    """
    if path is None:
        return
    check_folder(path)
    if not path.exists():
        return
    if not path.is_file():
        raise ArgumentError(f"cannot write {path}: it is not an ordinary file")
    content = None if text is None else text.encode()
    with path.open("rb") as file:
        held = file.read(len(content or b"") + len(_SQLITE))
    if held.startswith(_SQLITE):
        raise ArgumentError(f"{path} is a database, which not even --force replaces")
    if held != content and not force:
        raise ArgumentError(
            f"{path} exists. Give another name, or --force to replace it"
        )


def write(path: Path | None, text: str, *, force: bool, secret: bool = False) -> None:
    """Write to `path`, or to stdout. Only its owner can read a `secret` file."""
    if path is None:
        typer.echo(text.encode(), nl=False)
        return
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


def text_of(message: Update | Broadcast) -> str:
    return message.to_json() + "\n"


def digest_of(message: Update | Broadcast) -> str:
    """What `sha256sum` prints for the message's file."""
    return hashlib.sha256(text_of(message).encode()).hexdigest()


def read(path: Path, kind: type[Message]) -> Message:
    text = read_text(path, check.MAX_MESSAGE_BYTES)
    with naming(path):
        return kind.from_json(text)


def listed(paths: Iterable[Path]) -> list[Path]:
    """The paths, with each folder's JSON files in its place, but for hidden ones."""
    return [
        each
        for path in paths
        for each in (sorted(path.glob("[!.]*.json")) if path.is_dir() else [path])
    ]
