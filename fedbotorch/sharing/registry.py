"""Ways of sharing by name, as `method=` and federation files give them."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.sharing.alone import Alone, RandomSearch
from fedbotorch.sharing.ballots import Ballots
from fedbotorch.sharing.base import Method, Sharing
from fedbotorch.sharing.federated_ts import FederatedTS
from fedbotorch.sharing.shared_gp import SharedGP
from fedbotorch.sharing.shared_prior import SharedPrior

METHODS: dict[str, Sharing] = {
    "ballots": Ballots(),
    "shared-gp": SharedGP(),
    "shared-prior": SharedPrior(),
    "fts": FederatedTS(regions=1),
    "fts-de": FederatedTS(),
    "alone": Alone(),
    "alone-ts": Alone(acquisition="ts"),
    "random": RandomSearch(),
}
_BUILT_IN = frozenset(METHODS)


def register_method(name: str, method: Sharing) -> None:
    """Make `method` available as `name`, to `Federation`, its files and `bench`.

    A built-in name cannot be taken, and registering one of your own again replaces it.
    A federation file can change the fields of a method that is a dataclass.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        check.refuse("name", "made of letters, digits, '.', '_' and '-'", name)
    if name in _BUILT_IN:
        check.refuse("name", "other than that of a built-in method", name)
    METHODS[name] = check.instance("method", method, Sharing)


def resolve(method: str | Sharing) -> Sharing:
    if isinstance(method, str):
        method = METHODS[check.one_of("method", method, METHODS)]
    if not isinstance(method, Sharing):
        check.refuse("method", "a name, or an object such as FederatedTS()", method)
    if hasattr(method, "suggest") and not isinstance(method, Method):
        raise ArgumentError(
            f"{type(method).__name__}.suggest would never be called. Move it to an "
            "fb.Optimizer, or derive the class from fb.Method too"
        )
    check.fraction("sample_rate", method.sample_rate, allow_one=True)
    return method


def configured(name: str, changes: Mapping[str, Any]) -> Sharing:
    """Return the method registered as `name`, with some of its settings changed."""
    method: Any = resolve(name)
    known = settings(method)
    for key in changes:
        check.one_of("each key of method", key, ["name", *known])
    changes = {
        key: tuple(value) if _was_tuple(value, getattr(method, key)) else value
        for key, value in changes.items()
        if repr(value) != repr(known[key])
    }
    if changes and not dataclasses.is_dataclass(method):
        check.refuse(f"the settings of {name!r}", f"{known}, as registered", changes)
    return dataclasses.replace(method, **changes) if changes else method


def settings(method: Any) -> dict[str, Any]:
    """Return the fields or public attributes that a file can hold."""
    if dataclasses.is_dataclass(method):
        names = [field.name for field in dataclasses.fields(method) if field.init]
    else:
        names = [name for name in vars(method) if not name.startswith("_")]
    values = {name: check.unwrap(getattr(method, name)) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if name != "name" and _is_plain(value)
    }


def name_of(method: Sharing) -> str:
    """Return the registered name with the nearest settings, or else the class's."""
    own = settings(method)
    # A file for a built-in class must open where nothing is registered.
    built_in = is_built_in(method)
    distances = {
        name: (
            sum(own.get(key) != value for key, value in settings(other).items()),
            other is not method,
        )
        for name, other in reversed(METHODS.items())
        if type(other) is type(method) and (name in _BUILT_IN or not built_in)
    }
    return min(distances, key=distances.__getitem__, default=type(method).__name__)


def family(method: Sharing) -> str:
    """Name the method's class for the fingerprint, whatever is registered."""
    names = [name for name in _BUILT_IN if type(METHODS[name]) is type(method)]
    return min(names, default=f"class {type(method).__name__}")


def is_built_in(method: Sharing) -> bool:
    return family(method) in _BUILT_IN


def _was_tuple(value: object, registered: object) -> bool:
    return isinstance(value, list) and isinstance(registered, tuple)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, None | bool | int | float | str)
