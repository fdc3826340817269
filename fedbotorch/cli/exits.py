"""Turns errors into exit codes, and warnings and logs into lines on stderr."""

import logging
import warnings
from contextlib import ExitStack
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from fedbotorch import errors
from fedbotorch.cli import output

BAD_INPUT = 2
BUDGET_SPENT = 3
# The command was right, but an update was left out or there is no result yet.
INCOMPLETE = 4
# These loggers give warnings that no command prints by itself.
_LOGGERS = ("ledger", "secure", "tuner")


def stop(code: int, message: str) -> NoReturn:
    output.note(message)
    raise typer.Exit(code)


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with warnings.catch_warnings(), ExitStack() as cleanup:
            warnings.simplefilter("default", errors.PrivacyWarning)
            warnings.showwarning = lambda text, *_, **__: output.warn(str(text))
            for name in _LOGGERS:
                logger = logging.getLogger(f"fedbotorch.{name}")
                logger.addHandler(handler := _WarningHandler(logging.WARNING))
                cleanup.callback(logger.removeHandler, handler)
            try:
                return super().invoke(ctx)
            except errors.BudgetError as error:
                stop(BUDGET_SPENT, f"Error: {error}")
            except (errors.TooFewUpdates, errors.NotDue) as error:
                stop(INCOMPLETE, f"Error: {error}")
            except BrokenPipeError:
                raise  # Typer ends quietly, as `| head` expects.
            except (errors.FedBoTorchError, OSError) as error:
                stop(BAD_INPUT, f"Error: {error}")


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())
