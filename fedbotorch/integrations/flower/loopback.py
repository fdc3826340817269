"""A real SuperLink and SuperNodes on this machine, for the demo and the tests."""

import itertools
import os
import shutil
import socket
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from fedbotorch.errors import FedBoTorchError
from fedbotorch.integrations.flower import keys
from fedbotorch.integrations.flower.processes import Process, Processes, supervised

HOST = "127.0.0.1"
_CONNECTION = "loopback"
_PATIENCE_SECONDS = 900
_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "NO_PROXY": HOST,
    "no_proxy": HOST,
    "NO_COLOR": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
}

Config = Mapping[str, str | float]


class Loopback:
    """Each party works in a folder of its own, which gets its logs.

    Args:
        operator: The folder of the app, from `write_app`.
        secure: Whether to use TLS and node authentication.
    """

    def __init__(self, processes: Processes, operator: Path, secure: bool) -> None:
        self._processes, self._operator, self._secure = processes, operator, secure
        self._certificate = operator / "link.pem"
        self._link: list[Process] = []
        self._numbers = itertools.count(1)
        self._ports: set[int] = set()
        self.port = self._free_port()
        connection: dict[str, str | bool] = {"address": f"{HOST}:{self.port}"}
        if secure:
            keys.write_certificate(self._certificate, operator / "link.key", HOST)
            connection["root-certificates"] = str(self._certificate)
        else:
            connection["insecure"] = True
        (operator / ".flwr").mkdir()
        _write_toml(
            operator / ".flwr" / "config.toml", {"superlink": {_CONNECTION: connection}}
        )

    def start_link(self) -> None:
        """Its database keeps the registered keys over a restart."""
        security: list[str | Path] = ["--insecure"]
        if self._secure:
            security = ["--enable-supernode-auth", "--ssl-keyfile", "link.key"]
            security += ["--ssl-certfile", "link.pem", "--ssl-ca-certfile", "link.pem"]
            security += ["--database", "link.db"]
        link = self._start(
            self._operator,
            *("flower-superlink", *security, "--host", HOST, "--port", str(self.port)),
            # Left to itself, it starts its SuperExec in a group that we could not end.
            *("--isolation", "process", "--disable-runtime-dependency-installation"),
        )
        self.wait(self._is_listening, "the SuperLink to listen")
        executor = self._start(
            self._operator,
            *("flower-superexec", *self._trust),
            *("--runtime-api-address", f"{HOST}:{self.port}"),
        )
        self._link = [link, executor]

    def kill_link(self) -> None:
        """The SuperLink and the server app, as if their machine had lost power."""
        for process in self._link:
            process.kill()

    def register(self, folder: Path, site: str | None) -> None:
        """Make a node's key, admit it, and put it on the roster as `site`'s."""
        public = keys.write_node_key(folder / "node-key")
        if site is not None:
            shutil.copy(public, self._operator / "keys" / f"{site}.pub")
        command = self._flwr("supernode", "register", public, _CONNECTION)
        self.wait(lambda: command.status is not None, "a key to be registered")
        if command.status:
            raise command.failure(f"cannot register {public}")

    def start_node(
        self, folder: Path, config: Config, *, port: int | None = None
    ) -> Process:
        """`port` is where it finds the SuperLink, if something stands in between."""
        _write_toml(folder / "node.toml", config)
        key = ["--auth-supernode-private-key", "node-key"] if self._secure else []
        return self._start(
            folder,
            *("flower-supernode", *self._trust, *key, "--node-config", "node.toml"),
            *("--superlink", f"{HOST}:{port or self.port}"),
            *("--host", HOST, "--port", str(self._free_port())),
        )

    def start_run(self, overrides: Config) -> Process:
        """`flwr run`, which prints the server app's log and ends with it."""
        path = self._operator / "overrides.toml"
        _write_toml(path, overrides)
        return self._flwr("run", ".", _CONNECTION, "--stream", "--run-config", path)

    def wait(self, condition: Callable[[], object], what: str) -> None:
        self._processes.wait(condition, what, _PATIENCE_SECONDS)

    @property
    def _trust(self) -> list[str | Path]:
        secure: list[str | Path] = ["--root-certificates", self._certificate]
        return secure if self._secure else ["--insecure"]

    def _flwr(self, *arguments: str | Path) -> Process:
        return self._start(self._operator, "flwr", *arguments)

    def _start(self, folder: Path, *command: str | Path) -> Process:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("FLWR_")}
        # Flower's programs start each other by name.
        path = [sysconfig.get_path("scripts"), *os.get_exec_path()]
        environment |= _ENVIRONMENT
        environment |= {"PATH": os.pathsep.join(path), "FLWR_HOME": f"{folder}/.flwr"}
        log = folder / f"{command[0]}-{next(self._numbers)}.log"
        return self._processes.start(
            command, log, environment, is_service=command[0] != "flwr"
        )

    def _free_port(self) -> int:
        while True:
            with socket.create_server((HOST, 0)) as probe:
                port = probe.getsockname()[1]
            # A process that was given a port takes seconds to bind it.
            if port not in self._ports:
                self._ports.add(port)
                return port

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


@contextmanager
def loopback(operator: Path, *, secure: bool) -> Iterator[Loopback]:
    """A running SuperLink. Every process that it was asked for ends with the block."""
    if os.name != "posix":
        raise FedBoTorchError("this needs Linux, macOS or WSL")
    with supervised() as processes:
        deployment = Loopback(processes, operator.resolve(), secure)
        deployment.start_link()
        yield deployment


def _write_toml(path: Path, table: Mapping[str, Any]) -> None:
    path.write_text(tomlkit.dumps(table), encoding="utf-8")
