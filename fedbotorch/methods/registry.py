"""Methods by name."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from fedbotorch import checks as check
from fedbotorch.methods.alone import Alone, RandomSearch
from fedbotorch.methods.base import Method
from fedbotorch.methods.federated_ts import FederatedTS
from fedbotorch.methods.shared_gp import SharedGP
from fedbotorch.methods.shared_prior import SharedPrior

DEFAULT, EARLIER_DEFAULT = "shared-gp", "shared-prior"
METHODS: dict[str, Method] = {
    "shared-gp": SharedGP(),
    "shared-prior": SharedPrior(),
    "fts": FederatedTS(regions=1),
    "fts-de": FederatedTS(),
    "alone": Alone(),
    "alone-ts": Alone(acquisition="ts"),
    "random": RandomSearch(),
}
_BUILT_IN = frozenset(METHODS)


def register_method(name: str, method: Method) -> None:
    """Make `method` available as `name`, to `Federation`, its files and `bench`.

    Provisional, as `Method` is. A built-in name cannot be taken; registering one of
    your own again replaces it. A federation file can change the fields of a method
    that is a dataclass.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        check.refuse("name", "made of letters, digits, '.', '_' and '-'", name)
    if name in _BUILT_IN:
        check.refuse("name", "other than that of a built-in method", name)
    METHODS[name] = check.instance("method", method, Method)


def resolve(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        check.refuse("method", "a name, or an object such as FederatedTS()", method)
    return METHODS[check.one_of("method", method, METHODS)]


def configured(name: str, changes: Mapping[str, Any]) -> Method:
    """The method registered as `name`, with some of its settings changed."""
    method: Any = resolve(name)
    known = settings(method)
    for key in changes:
        check.one_of("each key of method", key, ["name", *known])
    changes = {
        key: tuple(value) if _were_tuple(value, getattr(method, key)) else value
        for key, value in changes.items()
        if repr(value) != repr(known[key])
    }
    if changes and not dataclasses.is_dataclass(method):
        check.refuse(f"the settings of {name!r}", f"{known}, as registered", changes)
    return dataclasses.replace(method, **changes) if changes else method


def settings(method: Any) -> dict[str, Any]:
    """Those of a method's fields or public attributes that a file can hold."""
    if dataclasses.is_dataclass(method):
        names = [field.name for field in dataclasses.fields(method) if field.init]
    else:
        names = [name for name in vars(method) if not name.startswith("_")]
    values = {name: check.plain(getattr(method, name)) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if name != "name" and _is_plain(value)
    }


def name_of(method: Method) -> str:
    """The name whose settings are nearest to `method`'s, or else its class's."""
    own = settings(method)
    # A file for a built-in class must open where nothing is registered.
    is_built_in = family(method) in _BUILT_IN
    distances = {
        name: (
            sum(own.get(key) != value for key, value in settings(other).items()),
            other is not method,
        )
        for name, other in reversed(METHODS.items())
        if type(other) is type(method) and (name in _BUILT_IN or not is_built_in)
    }
    return min(distances, key=distances.__getitem__, default=type(method).__name__)


def family(method: Method) -> str:
    """A name for the method's class that does not depend on what is registered."""
    names = [name for name in _BUILT_IN if type(METHODS[name]) is type(method)]
    return min(names, default=f"class {type(method).__name__}")


def _were_tuple(value: object, registered: object) -> bool:
    return isinstance(value, list) and isinstance(registered, tuple)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, None | bool | int | float | str)
