"""Starts Flower's own programs, and keeps them from reporting to Flower's makers.

Started by its own name, such a program reports to them before it loads any app, so the
app itself cannot turn that off.

This module must not import Flower, which reads its settings when it is imported.
"""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from typing import NoReturn

QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def turn_off_telemetry() -> None:
    """Cover this process and its children, unless the user has set the variables."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    if loaded := sys.modules.get("flwr.supercore.telemetry"):
        name = "FLWR_TELEMETRY_ENABLED"
        setattr(loaded, name, os.environ[name])


def search_path() -> str:
    """Return a PATH with this Python's scripts: Flower starts its programs by name."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def become(program: str, arguments: Sequence[str]) -> NoReturn:
    """Replace this process with one of Flower's programs, with telemetry off."""
    turn_off_telemetry()
    os.environ["PATH"] = search_path()
    if os.name != "posix":
        # Windows cannot replace a process, and its exec would return to the shell.
        sys.exit(subprocess.call([program, *arguments]))
    os.execvp(program, [program, *arguments])
