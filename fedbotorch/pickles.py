"""How the library's objects are pickled, and how earlier releases' pickles are read.

A pickled sampler is stored data. So a new pickle holds only a public name, JSON and
plain values, and the code behind the name is free to move. The first two releases
pickled their private classes, and the rest of this module maps those to today's.
"""

import sys
from abc import ABC
from dataclasses import fields
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any


def call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a name such as `"Federation.from_json"`. Pickles refer to this function."""
    return resolve_name(f"fedbotorch:{name}")(*args, **kwargs)


def as_call(name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Return what `__reduce__` needs to rebuild an object by calling a public name."""
    return call, (name, args, kwargs)


def as_fields(value: Any) -> tuple[Any, ...]:
    """Return `as_call` for a public dataclass, with its fields as the arguments."""
    arguments = {each.name: getattr(value, each.name) for each in fields(value)}
    return as_call(type(value).__name__, **arguments)


class _Federation:
    """Becomes the `Federation` that has the pickled attributes as its arguments."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        derived = ("noise_multiplier", "fingerprint")
        given = {k: v for k, v in state.items() if k[0] != "_" and k not in derived}
        _become(self, call("Federation", (), given))


class _Sampler(ABC):  # noqa: B024
    """Becomes the `FederatedSampler` that has the pickled arguments.

    An object can change only to a class with the same memory layout, hence the base.
    """

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {
            "independent_sampler": state["_independent"],
            "prior": state["_site"],
            "key": state.get("_key"),
            "ledger": state.get("_ledger"),
        }
        arguments = state["_federation"], state["_name"]
        _become(self, call("integrations.optuna.FederatedSampler", arguments, options))


class _Trial:
    """Makes a `Trial` with defaults, which fill the fields that a pickle lacks."""

    def __new__(cls) -> Any:
        return call("Trial", (), dict.fromkeys(["id", "params", "value", "state"]))


class _Privacy:
    """Becomes a `Privacy`. In those releases, naming no neighbours meant "zero"."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        neighbours = state.get("neighbours") or "zero"
        _become(self, call("Privacy", (), state | {"neighbours": neighbours}))


class _Accountant:
    """Makes a plain str of an accountant that the user had left to the method."""

    def __new__(cls, name: str) -> Any:
        return str(name)


class _Features:
    """Becomes a `Features`. Those releases had a column for each factor of each one."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        order, columns, mix = state.pop("_order"), state["_columns"], state["_mix"].T
        for name in ("_frequencies", "_phases", "_constants", "_resting"):
            if name in state:
                state[name] = state[name][:, None]
        is_own = columns[:, None] == columns.new_tensor(range(state["domain"].dim))
        state["_frequencies"] = state["_frequencies"] * is_own
        products = list(columns.new_tensor(range(len(mix))).chunk(order))
        vars(self).update(state, _mix=mix, _products=products)
        self.__class__ = resolve_name("fedbotorch.sharing.features:Features")


def _study_site(federation: Any, site: str, prior: Any) -> Any:
    """The sampler has the federation and the site too, so only the prior is kept."""
    return prior


def _become(stand_in: object, current: object) -> None:
    vars(stand_in).update(vars(current))
    stand_in.__class__ = type(current)


# Where each class that a release pickled was, and the name that stands for it today.
_MOVED = {
    "federation.agreement:Federation": "pickles._Federation",
    "integrations.optuna.sampler:FederatedSampler": "pickles._Sampler",
    "integrations.optuna.site:StudySite": "pickles._study_site",
    "trial:Trial": "pickles._Trial",
    "trial.trial:Trial": "pickles._Trial",
    "methods.alone:Alone": "Alone",
    "methods.alone:RandomSearch": "sharing.alone:RandomSearch",
    "methods.alone.method:Alone": "Alone",
    "methods.alone.method:RandomSearch": "sharing.alone:RandomSearch",
    "methods.federated_ts:FederatedTS": "FederatedTS",
    "methods.federated_ts.method:FederatedTS": "FederatedTS",
    "methods.shared_gp.features:Features": "pickles._Features",
    "methods.shared_gp.method:SharedGP": "SharedGP",
    "methods.shared_gp.prior:Prior": "sharing.shared_gp.decoding:Prior",
    "methods.shared_prior:SharedPrior": "SharedPrior",
    "methods.shared_prior.method:SharedPrior": "SharedPrior",
    "methods.shared_prior.prior:Prior": "sharing.shared_prior.decoding:Prior",
    "methods.sites:Campaign": "optimizers.batch:PublicContext",
    "models.adapted:AdaptedPrior": "models.means:AdaptedPrior",
    "models.prior:Prior": "sharing.shared_prior.decoding:Prior",
    "models.prior:PriorMean": "models.means:PriorMean",
    "privacy.budget:Privacy": "pickles._Privacy",
    "privacy.budget:_Unnamed": "pickles._Accountant",
    "sealing.keys:Key": "secure.Key",
    "sealing.terms:SecureSum": "secure.SecureSum",
    "space.domain:Domain": "space.encoded:EncodedSpace",
}
_MODULES = {"fedbotorch.methods", "fedbotorch.methods.shared_gp", "fedbotorch.sealing"}
_MODULES |= {f"fedbotorch.{place.partition(':')[0]}" for place in _MOVED}


class _ReleasedModules:
    """An import hook that serves the modules of `_MOVED`, which pickle imports."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _MODULES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for place, current in _MOVED.items():
            old_module, _, name = place.partition(":")
            if module.__name__ == f"fedbotorch.{old_module}":
                setattr(module, name, resolve_name(f"fedbotorch.{current}"))


def install() -> None:
    """Let pickle find the moved classes. Importing the package calls this."""
    sys.meta_path.insert(0, _ReleasedModules())
