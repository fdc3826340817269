"""All sites and the server in one process."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedbotorch.simulation.interface import simulate
    from fedbotorch.simulation.result import SimulationResult

__all__ = ["SimulationResult", "simulate"]

# Names load on first use: a worker process imports `task`, and need not wait for torch.
_HOMES = {"SimulationResult": "result", "simulate": "interface"}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
