"""Keeps one site in step with a board, without ever holding up its trials."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fedbotorch.board.board import Board
from fedbotorch.board.reading import Files, Reader, logger
from fedbotorch.errors import FedBoTorchError, StorageError
from fedbotorch.federation import Federation
from fedbotorch.messages import Ballot, Broadcast, text_of

# Before a suggestion, a site waits this long for the board, or this share of the time
# since the last suggestion if that is more.
_PATIENCE_SECONDS, _PATIENCE_SHARE = 0.25, 0.01
_TIMEOUT_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class SyncStatus:
    """How a site's last exchange with its board went.

    Attributes:
        ballots: How many ballots the board held when it was last read.
        published: Whether the site's own was among them.
        skipped: The board's other files, each with the reason for skipping it.
        problem: What keeps the site from reading or voting, or None.
    """

    ballots: int = 0
    published: bool = False
    skipped: dict[str, str] = field(default_factory=dict)
    problem: str | None = None


class _Transfer(NamedTuple):
    """A visit to the board. It gives the files, or an error, and its seconds."""

    result: Future[tuple[Files | None, StorageError | None, float]]
    start: float
    process: int


class BoardSync:
    """Reads the board for a site, and publishes its ballot once that is due.

    A thread moves the bytes. Everything else, the vote included, happens in the
    caller's thread, so an exit can cut off nothing but a transfer. The host gets the
    checked ballots as one `Broadcast`, so the engine needs no second path for them.

    Args:
        receive: Stores the ballots so far.
        vote: Returns the site's stored ballot, or None. If its argument is True, it
            first draws one that is due.
    """

    def __init__(
        self,
        board: Board,
        federation: Federation,
        site: str,
        receive: Callable[[Broadcast], None],
        vote: Callable[[bool], Ballot | None],
    ) -> None:
        self.board, self.status = board, SyncStatus()
        self._reader, self._site = Reader(federation), site
        self._receive, self._vote = receive, vote
        self._lock = threading.Lock()
        self._transfer: _Transfer | None = None
        self._files: Files | None = None
        # The ballot to publish, and whether a damaged file is in its way.
        self._outgoing: tuple[Ballot, bool] | None = None
        self._seconds, self._polled = 0.0, time.monotonic()

    def poll(self) -> None:
        """Exchange with a quick board now, and with a slow one in the background."""
        idle = time.monotonic() - self._polled
        patience = max(_PATIENCE_SECONDS, _PATIENCE_SHARE * idle)
        # Another thread that holds the lock is doing the same.
        if self._lock.acquire(blocking=False):
            try:
                age = time.monotonic() - self._transfer.start if self._transfer else 0
                self._exchange(patience if max(age, self._seconds) < patience else 0)
            finally:
                self._lock.release()
        self._polled = time.monotonic()

    def sync(self) -> SyncStatus:
        """Exchange with the board, and wait for it."""
        with self._lock:
            if not self._exchange(_TIMEOUT_SECONDS):
                self._report(
                    f"the board {self.board} has not answered in "
                    f"{_TIMEOUT_SECONDS:g} seconds"
                )
            return self.status

    def _exchange(self, patience: float) -> bool:
        """Take in any earlier transfer, read anew and publish, or else return False."""
        while True:
            is_old = (
                self._transfer is not None and self._transfer.process == os.getpid()
            )
            is_publishing = not is_old and self._outgoing is not None
            if not is_old:
                self._transfer = self._start(self._outgoing)
            assert self._transfer is not None
            if not wait([self._transfer.result], patience).done:
                return False
            (files, error, self._seconds), self._transfer = (
                self._transfer.result.result(),
                None,
            )
            self._outgoing = None
            problem = None if files is None else self._take_in(files)
            if is_publishing and self._outgoing is not None:
                problem = "the board has not kept this site's ballot. It may be full"
            self._report(str(error) if error else problem)
            if not is_old and (is_publishing or self._outgoing is None):
                self._outgoing = None
                return True

    def _start(self, outgoing: tuple[Ballot, bool] | None) -> _Transfer:
        transfer = _Transfer(Future(), time.monotonic(), os.getpid())

        def run() -> None:
            files, problem = None, None
            try:
                if outgoing is not None:
                    name = self._reader.name_of(self._site)
                    content = text_of(outgoing[0]).encode()
                    self.board.put(name, content, replace=outgoing[1])
                files = self.board.fetch(self._reader)
            except StorageError as error:
                problem = error
            finally:
                seconds = time.monotonic() - transfer.start
                transfer.result.set_result((files, problem, seconds))

        threading.Thread(target=run, name="fedbotorch board", daemon=True).start()
        return transfer

    def _take_in(self, files: Files) -> str | None:
        """Store the ballots, and vote if none is this site's. Return any problem."""
        if files == self._files and self.status.published:
            return None
        ballots, skipped = self._reader.read(files)
        if files != self._files and ballots:
            self._receive(self._reader.federation.ballot_round.tally(ballots.values()))
        self._files, found = files, ballots.get(self._site)
        self.status = replace(
            self.status, ballots=len(ballots), published=False, skipped=skipped
        )
        is_blocked = (name := self._reader.name_of(self._site)) in files
        try:
            own = self._vote(found is None and not is_blocked)
        except FedBoTorchError as error:
            return f"this site cannot vote: {error}"
        if found is not None:
            is_own = own is not None and own.choice == found.choice
            self.status = replace(self.status, published=is_own)
            return (
                None
                if is_own
                else "someone has changed this site's ballot on the board"
            )
        if own is not None:
            self._outgoing = own, is_blocked
        elif is_blocked:
            return (
                f"the board's file {name!r} may be an earlier ballot of this site, so "
                "no other is drawn. Restore it, or remove it if the site never voted"
            )
        return None

    def _report(self, problem: str | None) -> None:
        if problem not in (None, self.status.problem):
            logger.warning("Tuning goes on, but sharing has a problem: %s.", problem)
        self.status = replace(self.status, problem=problem)
