"""Exit codes, and the one place where refusals and warnings become lines on stderr."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from fedbotorch.cli import output
from fedbotorch.errors import (
    BudgetError,
    FedBoTorchError,
    PrivacyWarning,
    TooFewUpdates,
)

BAD_INPUT = 2
BUDGET_SPENT = 3
# The command was right, but an update was left out or there is no result yet.
INCOMPLETE = 4
# What these log, no command says in another way.
_LOGGERS = ("ledger", "secure", "tuner")


def stop(code: int, message: str) -> NoReturn:
    output.note(message)
    raise typer.Exit(code)


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with warnings.catch_warnings(), _showing_logs():
            warnings.simplefilter("default", PrivacyWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except BudgetError as error:
                stop(BUDGET_SPENT, f"Error: {error}")
            except TooFewUpdates as error:
                stop(INCOMPLETE, f"Error: {error}")
            except BrokenPipeError:
                raise  # Typer ends quietly, as `| head` expects.
            except (FedBoTorchError, OSError) as error:
                stop(BAD_INPUT, f"Error: {error}")


class _Shown(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())


@contextmanager
def _showing_logs() -> Iterator[None]:
    loggers = [logging.getLogger(f"fedbotorch.{name}") for name in _LOGGERS]
    handler = _Shown(logging.WARNING)
    for each in loggers:
        each.addHandler(handler)
    try:
        yield
    finally:
        for each in loggers:
            each.removeHandler(handler)


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    output.warn(str(message))
