"""Keeps the library on the CPU, whatever default device its caller has set."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

T = TypeVar("T", bound=Callable[..., Any])
_caller: ContextVar[torch.device | None] = ContextVar("caller_device", default=None)


def on_cpu(entry: T) -> T:
    """Make the CPU the default device in a function, or in a class's public members."""
    if not inspect.isclass(entry):
        return _wrapped(entry)
    for name, member in list(vars(entry).items()):
        if name.startswith("_") and name not in ("__init__", "__post_init__"):
            continue
        if isinstance(member, functools.cached_property):
            member.func = _wrapped(member.func)
        elif isinstance(member, property) and member.fget:
            setattr(entry, name, member.getter(_wrapped(member.fget)))
        elif isinstance(member, classmethod):
            setattr(entry, name, classmethod(_wrapped(member.__func__)))
        elif inspect.isfunction(member):
            setattr(entry, name, _wrapped(member))
    return entry


def caller_device() -> AbstractContextManager[Any]:
    """Restore the caller's default device while `on_cpu` code calls the user's."""
    return _caller.get() or nullcontext()


def _wrapped(function: Any) -> Any:
    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        # A device's context slows every operation, so it is entered only where needed.
        if (device := torch.get_default_device()).type == "cpu":
            return function(*args, **kwargs)
        token = _caller.set(device)
        try:
            with torch.device("cpu"):
                return function(*args, **kwargs)
        finally:
            _caller.reset(token)

    return entry
