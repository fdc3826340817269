"""The library computes on the CPU, whatever default device its host program has set."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

T = TypeVar("T", bound=Callable[..., Any])
_hosts: ContextVar[torch.device | None] = ContextVar("hosts_device", default=None)


def on_cpu(entry: T) -> T:
    """For a function that users call, or a class with all that they call on it."""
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


def hosts_device() -> AbstractContextManager[Any]:
    """Around a call of the user's own code, from inside `on_cpu`."""
    return _hosts.get() or nullcontext()


def _wrapped(function: Any) -> Any:
    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        # A device's context slows every operation, so it is entered only where needed.
        if (device := torch.get_default_device()).type == "cpu":
            return function(*args, **kwargs)
        with _in_place_of(device):
            return function(*args, **kwargs)

    return entry


@contextmanager
def _in_place_of(device: torch.device) -> Iterator[None]:
    token = _hosts.set(device)
    try:
        with torch.device("cpu"):
            yield
    finally:
        _hosts.reset(token)
