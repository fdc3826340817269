"""The options that several commands share."""

import importlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError

Data = Annotated[Path, typer.Option(metavar="FILE", help="The data set.")]
Epsilons = Annotated[
    str, typer.Option("--epsilon", help="Budgets, with commas; inf is no privacy.")
]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Save a picture here.")]
Seeds = Annotated[int, typer.Option(min=1, help="Runs of each method.")]
Workers = Annotated[int, typer.Option(min=1, help="Processes; results stay the same.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE", help="Import this first, to register methods."),
]


def load_plugins(plugin: Plugins = None) -> None:
    if plugin:
        sys.path.append(str(Path.cwd()))
    for module in plugin or ():
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ArgumentError(f"cannot import --plugin {module}: {error}") from error


def split(text: str) -> list[str]:
    return list(dict.fromkeys(part.strip() for part in text.split(",")))


def numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in split(text)]
    except ValueError:
        check.refuse(option, "numbers with commas between them", text)


def check_plot(path: Path | None) -> None:
    """Refuse a --plot file that cannot be written, before a long run is lost to it."""
    if path is None:
        return
    check.extra("matplotlib", "plot", "--plot")
    from matplotlib.backend_bases import FigureCanvasBase

    formats = [f".{name}" for name in FigureCanvasBase.get_supported_filetypes()]
    check.one_of("the ending of --plot", path.suffix.lower(), formats)
    if not path.parent.is_dir() or path.is_dir():
        check.refuse("--plot", "a file in a folder that exists", str(path))
