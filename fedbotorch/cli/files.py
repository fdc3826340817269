"""Declares, checks and writes the files that commands are given."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fedbotorch.errors import ArgumentError
from fedbotorch.formats import writing

FederationFile = Annotated[
    Path, typer.Argument(metavar="FEDERATION", help="The federation file.")
]
Round = Annotated[int, typer.Argument(metavar="ROUND", help="The round, from 0.")]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write here, instead of to stdout.")
]
Inputs = Annotated[
    list[Path], typer.Argument(help="Files, or folders whose .json files are all read.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing file.")]


def check_store(path: Path, maker: str) -> None:
    if not path.exists():
        raise ArgumentError(f"{path} does not exist; `fedbotorch {maker}` makes it")


def write(path: Path | None, text: str, *, force: bool, secret: bool = False) -> None:
    """Write to `path`, or to stdout. Only its owner can read a `secret` file."""
    if path is None:
        typer.echo(text.encode(), nl=False)
        return
    writing.write(path, text, force=force, secret=secret)


def listed(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder among `paths` with its JSON files, except hidden ones."""
    return [
        each
        for path in paths
        for each in (sorted(path.glob("[!.]*.json")) if path.is_dir() else [path])
    ]
