"""Help in plain text, since loading rich would take half of its time.

Typer 0.20, the newest that Flower allows, needs these repairs for that.
"""

import inspect
from typing import Any

import typer.core


def keep_rich_out() -> None:
    """Otherwise typer loads it even for plain help, and escapes each bracket."""
    typer.core.HAS_RICH = False


def mend_arguments(command: Any) -> None:
    """Click 8.5 erases the help of typer's arguments, and lists them a second time."""
    for each in getattr(command, "commands", {}).values():
        mend_arguments(each)
    if not command.params or not hasattr(command, "format_arguments"):
        return
    command.format_arguments = lambda ctx, formatter: None
    declared = inspect.signature(command.callback).parameters
    for param in command.params:
        for info in getattr(declared[param.name].annotation, "__metadata__", ()):
            param.help = param.help or getattr(info, "help", None)
