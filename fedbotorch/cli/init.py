"""`fedbotorch init`: a federation file to edit."""

import re
from pathlib import Path
from typing import Annotated

import typer

from fedbotorch.cli import files, output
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
) -> None:
    """Write a commented federation file to edit."""
    from fedbotorch.federation import Federation, template
    from fedbotorch.integrations.flower_app import write_app

    if flower and file.exists() and (sites, trials, epsilon) == (None, None, None):
        Federation.load(file)
    else:
        if file.suffix.lower() == ".json":
            raise ArgumentError(f"init writes TOML, so call it {file.stem}.toml")
        text = template.filled(
            None if sites is None else _roster(sites), trials, epsilon
        )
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
