"""Objectives for worker processes, which start quickly because torch is not here."""

import os
import signal
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4


def slope(site, params):
    return (params["x"] - 0.1 * int(site)) ** 2 + params["y"]


class TwoArguments(Exception):
    """It pickles, but does not unpickle."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def awkward(site, params):
    if params["x"] > 0.8:
        raise TwoArguments(site, params["x"])
    if params["y"] > 0.8:
        raise BrokenProcessPool("the objective's own pool")
    return None if params["x"] < 0.1 else slope(site, params)


def always_raises(site, params):
    raise KeyError(site)


@dataclass
class Killer:
    """`slope`, but its first `times` calls with the `fatal` job kill their process."""

    folder: Path
    fatal: tuple | None = None
    times: int = 1

    def __post_init__(self):
        self.caller = os.getpid()

    def __call__(self, site, params):
        assert os.getpid() != self.caller
        (self.folder / f"call {site} {uuid4()}").touch()
        if (site, params) == self.fatal and self.count("death") < self.times:
            (self.folder / f"death {uuid4()}").touch()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return slope(site, params)

    def count(self, event):
        return len(list(self.folder.glob(f"{event} *")))
