"""Thin layers over other people's engines. Each needs its extra."""

from importlib import import_module as _import_module


def __getattr__(name: str) -> object:
    if name in ("flower", "optuna", "zmq"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
