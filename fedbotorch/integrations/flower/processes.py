"""Processes that are sure to end, with all that they started."""

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedbotorch.errors import FedBoTorchError

_POLL_SECONDS = 0.5
_REAPING_SECONDS = 5
_LINES_SHOWN = 20


class Process:
    """A command in a process group of its own, with its output in `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str]
    ) -> None:
        self.name, self.log = str(command[0]), log
        program = shutil.which(self.name, path=environment["PATH"])
        if program is None:
            raise FedBoTorchError(f"cannot find the command {self.name}")
        with log.open("wb") as output:
            self._popen = subprocess.Popen(
                [program, *command[1:]],
                cwd=log.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.killed = False

    @property
    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    @property
    def status(self) -> int | None:
        """Its exit status, or None while it runs."""
        return self._popen.poll()

    def failure(self, what: str) -> FedBoTorchError:
        tail = "\n".join(self.output.splitlines()[-_LINES_SHOWN:])
        return FedBoTorchError(f"{what}. The output of {self.name} ends:\n{tail}")

    def kill(self) -> None:
        """End the whole group at once, and wait until it is gone."""
        if self.killed:
            return
        patience = time.monotonic() + _REAPING_SECONDS
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.wait()
            # In a container with no init, its dead children may never be collected.
            while time.monotonic() < patience:
                os.killpg(self._popen.pid, 0)
                time.sleep(0.02)
        self._popen.wait()
        self.killed = True


class Processes:
    """Use it through `supervised`."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._services: list[Process] = []

    def start(
        self,
        command: Sequence[str | Path],
        log: Path,
        environment: Mapping[str, str],
        *,
        is_service: bool,
    ) -> Process:
        """A service is meant to run until it is killed."""
        with _uninterrupted():
            process = Process(command, log, environment)
            self._stack.callback(process.kill)
        if is_service:
            self._services.append(process)
        return process

    def wait(self, condition: Callable[[], object], what: str, seconds: float) -> None:
        """Raises if a service ends first, or after `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            ended = [s for s in self._services if not s.killed and s.status is not None]
            if condition():
                return
            if ended:
                raise ended[0].failure(f"a process ended while waiting for {what}")
            if time.monotonic() > deadline:
                raise FedBoTorchError(f"waited {seconds:g} s for {what}")
            time.sleep(_POLL_SECONDS)


@contextmanager
def supervised() -> Iterator[Processes]:
    """However the block ends, by Ctrl-C, `kill` or a closed terminal, so do they."""
    stack = ExitStack()
    with _handling(_exit):
        try:
            yield Processes(stack)
        finally:
            with _uninterrupted():
                stack.close()


def _exit(number: int, _: Any) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off signals until the block has ended."""
    received: list[int] = []
    with _handling(lambda number, _: received.append(number)):
        yield
    for number in received:
        signal.raise_signal(number)


@contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
