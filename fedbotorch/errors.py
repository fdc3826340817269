"""The library's exceptions and warnings."""


class FedBoTorchError(Exception):
    """The base class of every error that this library raises."""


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
