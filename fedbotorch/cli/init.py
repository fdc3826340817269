"""`fedbotorch init`: a federation file to edit."""

import re
from pathlib import Path
from typing import Annotated

import typer

from fedbotorch.cli import files, output
from fedbotorch.cli.options import split
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import writing
from fedbotorch.privacy.budget import EPSILON


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path(
        "federation.toml"
    ),
    sites: Annotated[
        str | None, typer.Option(help="Names with commas, or a count.")
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(help="Trials for each site.", show_default="30"),
    ] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="The budget.", show_default=f"{EPSILON:g}")
    ] = None,
    flower: Annotated[
        bool,
        typer.Option(
            "--flower", help="Write a Flower app too. An existing FILE is kept for it."
        ),
    ] = False,
    force: files.Force = False,
    secure: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Trust no server: a folder with each party's NAME.pub."
        ),
    ] = None,
    holders: Annotated[
        str | None,
        typer.Option(help="Names with commas.", show_default="the first 5 sites"),
    ] = None,
) -> None:
    """Write a commented federation file to edit."""
    from fedbotorch.federation import Federation, template
    from fedbotorch.integrations.flower_app import write_app

    if holders is not None and secure is None:
        raise ArgumentError("--holders needs --secure, the folder of public keys")
    if flower and file.exists() and {sites, trials, epsilon, secure} == {None}:
        Federation.load(file)
    else:
        if file.suffix.lower() == ".json":
            raise ArgumentError(f"init writes TOML, so call it {file.stem}.toml")
        roster, keys = None if sites is None else _roster(sites), None
        if secure is not None:
            keys = template.secure_table(
                secure, roster, split(holders) if holders else []
            )
            roster = list(keys["sites"]) if roster is None else roster
        text = template.filled(roster, trials, epsilon, keys)
        file.parent.mkdir(parents=True, exist_ok=True)
        writing.write(file, text, force=force)
        output.note(f"Wrote {file}. Edit it, then run: fedbotorch budget {file}")
    if flower:
        for path in write_app(file.parent, file):
            output.note(f"Wrote {path}.")


def _roster(sites: str) -> int | list[str]:
    names = [name.strip() for name in sites.split(",")]
    is_count = len(names) == 1 and re.fullmatch(r"-?\d{1,99}", names[0])
    return int(names[0]) if is_count else names
