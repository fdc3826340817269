"""Starts child processes, and makes sure that they and their children end."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from fedbotorch.errors import FedBoTorchError

_POLL_SECONDS = 0.5
_REAPING_SECONDS = 5
_TIMEOUT_SECONDS = 900
_LINES_SHOWN = 20
_EXIT_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


class Process(subprocess.Popen[bytes]):
    """Runs a command in its own process group, in the folder of its `log` file."""

    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str]
    ) -> None:
        self.name, self.log, self.killed = command[0], log, False
        with log.open("wb") as output:
            super().__init__(
                command,
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    def has_ended(self) -> bool:
        return self.poll() is not None

    def error(self, what: str) -> FedBoTorchError:
        """Return an error that quotes the end of the log."""
        tail = self.output.splitlines()[-_LINES_SHOWN:]
        return FedBoTorchError(f"{what}. The output of {self.name} ends:", *tail)

    def kill(self) -> None:
        """Kill the whole process group, and wait until it is gone."""
        if self.killed:
            return
        deadline = time.monotonic() + _REAPING_SECONDS
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()
            # In a container with no init process, dead children may never be reaped.
            while time.monotonic() < deadline:
                os.killpg(self.pid, 0)
                time.sleep(0.02)
        self.wait()
        self.killed = True


class Supervisor:
    """Kills its processes when the `with` block ends, even by Ctrl-C or a signal."""

    def __init__(self) -> None:
        self.processes: list[Process] = []
        self._services: list[Process] = []

    def __enter__(self) -> Self:
        self._handlers = set_signal_handler(_exit, _EXIT_SIGNALS)
        return self

    def __exit__(self, *_: object) -> None:
        with self._handlers, _deferred_signals():
            for process in reversed(self.processes):
                process.kill()

    def start(
        self, command: Sequence[str], log: Path, env: Mapping[str, str], service: bool
    ) -> Process:
        """Start a process. A `service` is expected to run until it is killed."""
        try:
            with _deferred_signals():
                self.processes.append(process := Process(command, log, env))
        except OSError as error:
            raise FedBoTorchError(f"cannot start {command[0]}: {error}") from None
        if service:
            self._services.append(process)
        return process

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """Wait for `condition`. Raise if a service ends first, or on a timeout."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            ended = [s for s in self._services if not s.killed and s.has_ended()]
            if condition():
                return
            if ended:
                raise ended[0].error(f"a process ended while waiting for {what}")
            if time.monotonic() > deadline:
                raise FedBoTorchError(f"waited {_TIMEOUT_SECONDS} s for {what}")
            time.sleep(_POLL_SECONDS)


def set_signal_handler(handler: Any, names: Sequence[str]) -> ExitStack:
    """Install a handler, and return a context manager that restores the old ones."""
    restore = ExitStack()
    for name in names:
        # Windows lacks some signals, and only the main thread can set handlers.
        with suppress(AttributeError, ValueError):
            number = getattr(signal, name)
            restore.callback(signal.signal, number, signal.signal(number, handler))
    return restore


def _exit(number: int, _: object) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def _deferred_signals() -> Iterator[None]:
    """Delay the signals that would end this process until the block has ended."""
    received: list[int] = []
    with set_signal_handler(lambda number, _: received.append(number), _EXIT_SIGNALS):
        yield
    for number in received:
        signal.raise_signal(number)
