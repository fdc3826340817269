"""Exit codes, and the one place where refusals and warnings become lines on stderr."""

import warnings
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from fedbotorch.cli import output
from fedbotorch.errors import BudgetError, FedBoTorchError, PrivacyWarning

BAD_INPUT = 2
BUDGET_SPENT = 3
# The command was right, but an update was left out or there is no result yet.
INCOMPLETE = 4


def stop(code: int, message: str) -> NoReturn:
    output.note(message)
    raise typer.Exit(code)


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", PrivacyWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except BudgetError as error:
                stop(BUDGET_SPENT, f"Error: {error}")
            except BrokenPipeError:
                raise  # Typer ends quietly, as `| head` expects.
            except (FedBoTorchError, OSError) as error:
                stop(BAD_INPUT, f"Error: {error}")


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    output.warn(str(message))
