"""The operator's run config, and a node's config."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import naming

_OPTIONAL = {
    "ledger": "",
    "hours-per-trial": 6,
    "insecure-seed": "",
    "min-updates": 1,
    "plugin": "",
}


class RunConfig(NamedTuple):
    """`keys` is None if the operator takes each node's word for its site."""

    federation: Path
    storage: Path
    keys: Path | None
    ledger: Path | None
    hours_per_trial: float
    insecure_seed: int | None
    min_updates: int

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        """Flower overrides only the keys that an app lists, so "" stands for None."""
        given = {**_OPTIONAL, **config}
        with naming("the run config"):
            for key in given:
                check.one_of(
                    "each key", key, ["federation", "storage", "keys", *_OPTIONAL]
                )
            seed = given["insecure-seed"]
            return cls(
                _absolute(given, "federation"),
                _absolute(given, "storage"),
                None if given.get("keys") == "none" else _absolute(given, "keys"),
                None if given["ledger"] == "" else _absolute(given, "ledger"),
                check.positive("hours-per-trial", given["hours-per-trial"]),
                None if seed == "" else check.integer("insecure-seed", seed),
                check.integer("min-updates", given["min-updates"], 1),
            )


class NodeConfig(NamedTuple):
    site: str
    federation: Path
    storage: Path
    train: str
    key: Path | None
    ledger: Path | None

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        """Other keys are left alone: the node may serve other apps too."""
        with naming("the node config"):
            site = _required(config, "site")
            return cls(
                # A roster that is given as a count has the names "0", "1" and so on.
                check.text("site", str(site) if type(site) is int else site),
                _path(config, "federation"),
                _path(config, "storage"),
                check.text("train", _required(config, "train")),
                _path(config, "key") if config.get("key") else None,
                _path(config, "ledger") if config.get("ledger") else None,
            )

    def load_train(self) -> Callable[[dict[str, Any]], Any]:
        """Import `module:function`, looking first in the node's working folder."""
        module, _, name = self.train.partition(":")
        if not (all(map(str.isidentifier, module.split("."))) and name.isidentifier()):
            check.refuse("the node config's train", '"module:function"', self.train)
        return getattr(_imported(module), name)


class HolderConfig(NamedTuple):
    """A node may be a site and a holder at once."""

    federation: Path
    storage: Path

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        with naming("the node config"):
            return cls(_path(config, "federation"), _path(config, "holder-storage"))


def load_plugin(config: Mapping[str, Any]) -> None:
    """Import the module that a party's own config names, to register its methods."""
    if module := config.get("plugin"):
        try:
            _imported(check.text("plugin", module))
        except ImportError as error:
            raise ArgumentError(
                f"cannot import the plugin {module}: {error}"
            ) from error


def _imported(module: str) -> Any:
    if sys.path[:1] != [folder := os.getcwd()]:
        sys.path.insert(0, folder)
    return importlib.import_module(module)


def _required(config: Mapping[str, Any], key: str) -> Any:
    if key not in config:
        raise ArgumentError(f"{key} is missing")
    return config[key]


def _path(config: Mapping[str, Any], key: str) -> Path:
    return check.path(key, _required(config, key)).expanduser()


def _absolute(config: Mapping[str, Any], key: str) -> Path:
    """A SuperLink restarted in another folder must not begin a second campaign."""
    if not (path := _path(config, key)).is_absolute():
        check.refuse(key, "an absolute path on the SuperLink's machine", str(path))
    return path
