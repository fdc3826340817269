"""Writes and reads the operator's run config and a site's node config.

This module must not import Flower, because `fedbotorch init --flower` uses it.
"""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import tomlkit

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FedBoTorchError
from fedbotorch.formats import prefix_errors, writing

Config = Mapping[str, Any]


def write_app(folder: Path, federation_file: Path) -> list[Path]:
    """Write the operator's Flower app and a node config for the sites to fill in.

    Returns:
        The files written. If one exists with other content, none is written.
    """
    app, node = _template("app.toml"), _template("node.toml")
    app["tool"]["flwr"]["app"]["config"].update(
        federation=str(federation_file.resolve()),
        storage=str(folder.resolve() / "server.db"),
        keys=str(folder.resolve() / "keys"),
    )
    node["federation"] = federation_file.name
    texts = {
        folder / "pyproject.toml": tomlkit.dumps(app),
        folder / "node.toml": tomlkit.dumps(node),
    }
    for path, text in texts.items():
        is_same = path.is_file() and path.read_bytes() == text.encode()
        if path.exists() and not is_same:
            raise FedBoTorchError(f"{path} exists. Remove it, or use another folder")
    try:
        (folder / "keys").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedBoTorchError(f"cannot write the Flower app: {error}") from None
    for path, text in texts.items():
        writing.write(path, text, force=False)
    return list(texts)


class RunConfig:
    """The operator's settings. app.toml lists the keys and gives their defaults.

    Flower overrides only the keys that an app lists, so "" stands for None.
    """

    @prefix_errors("the run config")
    def __init__(self, config: Config) -> None:
        defaults = _template("app.toml").unwrap()["tool"]["flwr"]["app"]["config"]
        for key in config:
            check.one_of("each key", key, defaults)
        given = defaults | dict(config)
        self.federation = _absolute(config, "federation")
        self.storage = _absolute(config, "storage")
        self.keys = None if given["keys"] == "none" else _absolute(config, "keys")
        self.ledger = None if given["ledger"] == "" else _absolute(config, "ledger")
        self.trial_hours = check.positive("hours-per-trial", given["hours-per-trial"])
        self.min_updates = check.integer("min-updates", given["min-updates"], 0)
        seed = given["insecure-seed"]
        self.seed = None if seed == "" else check.integer("insecure-seed", seed)


class SiteConfig:
    """A site's settings. Other keys are ignored, as the node may serve other apps."""

    @prefix_errors("the node config")
    def __init__(self, config: Config) -> None:
        site = _required(config, "site")
        # A roster that is given as a count has the names "0", "1" and so on.
        self.site = check.text("site", str(site) if type(site) is int else site)
        self.storage = _path(config, "storage")
        self.train = check.text("train", _required(config, "train"))
        self.key = _path(config, "key") if config.get("key") else None
        self.ledger = _path(config, "ledger") if config.get("ledger") else None

    def load_train(self) -> Callable[[dict[str, Any]], Any]:
        """Import the site's training function."""
        module, _, name = self.train.partition(":")
        if not all(map(str.isidentifier, [*module.split("."), name])):
            check.refuse("the node config's train", '"module:function"', self.train)
        return getattr(_import(module), name)


@prefix_errors("the node config")
def node_path(config: Config, key: str) -> Path:
    """Return the path that a node config gives for `key`."""
    return _path(config, key)


def load_plugin(config: Config) -> None:
    """Import the config's `plugin` module, which registers the user's own methods."""
    if name := config.get("plugin"):
        try:
            _import(check.text("plugin", name))
        except ImportError as error:
            raise ArgumentError(f"cannot import the plugin {name}: {error}") from error


def _import(module: str) -> Any:
    """Import a module, looking first in the working folder."""
    if sys.path[:1] != [folder := os.getcwd()]:
        sys.path.insert(0, folder)
    return importlib.import_module(module)


def _template(name: str) -> Any:
    return tomlkit.parse((resources.files(__package__) / name).read_text("utf-8"))


def _required(config: Config, key: str) -> Any:
    if key not in config:
        raise ArgumentError(f"{key} is missing")
    return config[key]


def _path(config: Config, key: str) -> Path:
    return check.path(key, _required(config, key)).expanduser()


def _absolute(config: Config, key: str) -> Path:
    # Otherwise a SuperLink restarted in another folder would begin a second campaign.
    if not (path := _path(config, key)).is_absolute():
        check.refuse(key, "an absolute path on the SuperLink's machine", str(path))
    return path
