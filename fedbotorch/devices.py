"""Where the library computes: on the CPU, whatever default device its caller has set.

Only an optimizer runs elsewhere, when a `Tuner` or `simulate` is given a `device`. It
gets the trials there, and its tensors follow those.
"""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

from fedbotorch.errors import ArgumentError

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


def checked_device(name: Any) -> torch.device:
    """Accept a device that is present and can factorise a matrix in float64."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        wanted = "a torch.device, or a name such as 'cuda:0'"
        raise ArgumentError(f"device must be {wanted}, got {name!r}") from None
    problem = "is not available here"
    # Each backend raises its own type of exception.
    try:
        torch.ones(1, dtype=torch.float32, device=device).item()
        problem = "cannot do linear algebra in float64, which the models need"
        one = torch.ones(1, 1, dtype=torch.float64, device=device)
        torch.linalg.cholesky(one).item()
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise ArgumentError(f"device '{device}' {problem}: {cause}") from error
    return device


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
