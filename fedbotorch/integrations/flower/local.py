"""Runs a real SuperLink and SuperNodes on this machine, for the demo and the tests."""

import os
import shutil
import socket
from pathlib import Path

import tomlkit

from fedbotorch.errors import FedBoTorchError
from fedbotorch.integrations.flower import keys, programs
from fedbotorch.integrations.flower.config import Config
from fedbotorch.integrations.flower.processes import Process, Supervisor

HOST = "127.0.0.1"
_ENVIRONMENT = {
    **programs.QUIET,
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "NO_PROXY": HOST,
    "no_proxy": HOST,
    "NO_COLOR": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
}


class LocalDeployment(Supervisor):
    """A deployment with TLS and node keys. Each party's folder receives its logs.

    Args:
        operator: The folder that `write_app` wrote the app into.
    """

    def __init__(self, operator: Path) -> None:
        super().__init__()
        if os.name != "posix":
            raise FedBoTorchError("a local deployment needs Linux, macOS or WSL")
        self.operator = operator = operator.resolve()
        self._ports: set[int] = set()
        self.port = self._free_port()
        certificate = operator / "link.pem"
        keys.write_certificate(certificate, operator / "link.key", HOST)
        link = {"address": f"{HOST}:{self.port}", "root-certificates": str(certificate)}
        (operator / ".flwr").mkdir()
        write_toml(operator / ".flwr" / "config.toml", {"superlink": {"local": link}})

    def start_link(self) -> list[Process]:
        """Start the SuperLink, and the SuperExec that runs the server app."""
        link = self.launch(
            self.operator,
            f"flower-superlink --host {HOST} --port {self.port} --database link.db "
            "--ssl-ca-certfile link.pem --ssl-certfile link.pem --ssl-keyfile link.key "
            "--enable-supernode-auth --disable-runtime-dependency-installation "
            # Otherwise it starts a SuperExec in a process group that we cannot kill.
            "--isolation process",
        )
        self.wait(self._is_listening, "the SuperLink to listen")
        executor = self.launch(
            self.operator,
            "flower-superexec --root-certificates link.pem "
            f"--runtime-api-address {HOST}:{self.port}",
        )
        return [link, executor]

    def register(self, folder: Path) -> Path:
        """Generate a node's key and register it. Return the public key's file."""
        public = keys.write_node_key(folder / "node-key")
        command = self.launch(self.operator, "flwr supernode register", public, "local")
        self.wait(command.has_ended, "a key to be registered")
        if command.returncode:
            raise command.error(f"cannot register {public}")
        return public

    def start_node(self, folder: Path, config: Config) -> Process:
        """Start a SuperNode in `folder`, with `config` as its node config."""
        write_toml(folder / "node.toml", config)
        shutil.copy(self.operator / "link.pem", folder)
        return self.launch(
            folder,
            f"flower-supernode --superlink {HOST}:{self.port} --node-config node.toml "
            "--root-certificates link.pem --auth-supernode-private-key node-key "
            f"--host {HOST} --port {self._free_port()}",
        )

    def start_run(self, *options: str) -> Process:
        """Start `flwr run`, which prints the server app's log and ends with it."""
        return self.launch(self.operator, "flwr run . local --stream", *options)

    def launch(self, folder: Path, line: str, *arguments: str | Path) -> Process:
        """Start a Flower command in `folder`, ignoring the user's Flower settings."""
        command = [*line.split(), *map(str, arguments)]
        env = {k: v for k, v in os.environ.items() if not k.startswith("FLWR_")}
        path = programs.search_path()
        env |= {**_ENVIRONMENT, "PATH": path, "FLWR_HOME": f"{folder}/.flwr"}
        log = folder / f"{command[0]}-{len(self.processes) + 1}.log"
        return self.start(command, log, env, service=command[0] != "flwr")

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


def write_toml(path: Path, table: Config) -> None:
    path.write_text(tomlkit.dumps(table), encoding="utf-8")
