"""The library's exceptions and warnings, and how users' text is shown in them."""

import logging
import re

_CONTROLS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    """Escape the characters that would move the cursor or reverse the text."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def escape_record(record: logging.LogRecord) -> bool:
    """Make a log record printable. It is a filter, for `Logger.addFilter`."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


class FedBoTorchError(Exception):
    """The base class of every error that this library raises."""

    def __str__(self) -> str:
        # Each argument is one line, which may quote anybody's text.
        return "\n".join(printable(str(line)) for line in self.args)


class ArgumentError(FedBoTorchError, ValueError):
    """A wrong argument. The message names it."""


class FormatError(ArgumentError):
    """A file or message that cannot be read, or that is meant for someone else."""


class UnopenedShare(FormatError):
    """A share that its `site` signed, but that cannot be decrypted."""

    site: str


class AnsweredError(FedBoTorchError):
    """A holder has already answered this round, for other envelopes."""


class TooFewUpdates(FedBoTorchError):
    """A round has fewer updates than its operator asked for."""


class NotDue(FedBoTorchError):
    """An update for a round that the site has not reached, or that is closed."""


class StorageError(FedBoTorchError):
    """A store that cannot be opened or written, or that belongs to someone else."""


class BudgetError(FedBoTorchError):
    """A spent budget: a site's trials, a campaign's rounds or a ledger's cap."""


class ObjectiveError(FedBoTorchError):
    """An objective that cannot be run at all. `result` holds the trials so far."""

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result


class PrivacyWarning(UserWarning):
    """A setting that is valid, but protects less than it seems to."""
