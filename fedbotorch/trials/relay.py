"""Calls from other processes of this machine, such as the ranks of a DDP training."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from typing import Any

Address = tuple[Any, bytes]
"""A Unix socket or a named pipe, and the secret that a caller must know."""


class Relay:
    """Passes each `call` of its address to a function, in a thread, until `close`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        secret = secrets.token_bytes(32)
        self._function, self._listener = function, Listener(authkey=secret)
        self.address: Address = self._listener.address, secret
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        with suppress(OSError):
            call(self.address)
            self._thread.join()
        with suppress(OSError):
            self._listener.close()

    def _serve(self) -> None:
        arguments = None
        while arguments != ():
            # A caller may die at any moment.
            with (
                suppress(ConnectionError, EOFError, AuthenticationError),
                self._listener.accept() as caller,
            ):
                arguments = caller.recv()
                try:
                    answer = arguments and self._function(*arguments)
                except Exception as error:
                    answer = RuntimeError(f"{type(error).__name__}: {error}")
                caller.send(answer)


def call(address: Address, *arguments: Any) -> Any:
    with Client(address[0], authkey=address[1]) as relay:
        relay.send(arguments)
        if isinstance(answer := relay.recv(), Exception):
            raise answer
        return answer
