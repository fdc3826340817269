"""The files of a Flower app. It holds no code: it names the installed library's.

This stands beside `flower/`, because writing an app does not need Flower.
"""

from pathlib import Path
from typing import Any

import tomlkit

from fedbotorch.errors import FedBoTorchError
from fedbotorch.formats import writing

_PYPROJECT = """\
# The operator's Flower app: `flwr run` sends this file, and no other, to every site.
[project]
name = "fedbotorch-campaign"
version = "1.0.0"
description = "Private federated tuning with fedbotorch"
license = "Apache-2.0"
# Each party installs fedbotorch for itself.
dependencies = []

[tool.flwr.app]
publisher = "fedbotorch"
fab-include = ["/pyproject.toml"]

[tool.flwr.app.components]
serverapp = "fedbotorch.integrations.flower:server_app"
clientapp = "fedbotorch.integrations.flower:client_app"

# Paths are absolute, and on the SuperLink's machine.
[tool.flwr.app.config]
federation = ""
# The record of what was released. Keep it: a new run resumes from it.
storage = ""
# A folder with each node's public key as NAME.pub. "none" lets any node be any site.
keys = ""
# An existing ledger, which adds this campaign's cost to that of others, or "".
ledger = ""
# A round waits at most this long for each trial that a site has to run in it.
hours-per-trial = 6
# A round with fewer updates is not released, and costs nothing.
min-updates = 1
# A module that registers a method of your own, or "". Each node names its own.
plugin = ""
# For tests. A number here makes the noise repeatable, which leaves no privacy.
insecure-seed = ""
"""

_NODE = """\
# Each site fills in its own copy, for `flower-supernode --node-config node.toml`.
# Paths start from the folder in which the node is started.

# This site's name on the roster.
site = ""
# This site's own copy of the federation that it agreed to. It refuses any other.
federation = ""
# Its trials. They never leave the site.
storage = "site.db"
# "module:function". The function takes a dict of parameters, and returns the score.
train = "train:train"
# A module that registers a method of your own.
# plugin = "mine"
# In a secure sum: its secret key, and perhaps a ledger of its own.
# key = "site.key"
# ledger = "ledger.db"
# For a holder: the store from `fedbotorch holder init`. One that is no site needs only
# this and `federation`.
# holder-storage = "holder.db"
"""


def write_app(folder: Path, federation_file: Path) -> list[Path]:
    """Write the operator's app and a model of a site's node config into `folder`.

    Returns:
        The files written. If one exists with other content, none is written.
    """
    app: Any = tomlkit.parse(_PYPROJECT)
    app["tool"]["flwr"]["app"]["config"].update(
        federation=str(federation_file.resolve()),
        storage=str(folder.resolve() / "server.db"),
        keys=str(folder.resolve() / "keys"),
    )
    node = tomlkit.parse(_NODE)
    node["federation"] = federation_file.name
    texts = {
        folder / "pyproject.toml": tomlkit.dumps(app),
        folder / "node.toml": tomlkit.dumps(node),
    }
    for path, text in texts.items():
        if path.exists() and not (
            path.is_file() and path.read_bytes() == text.encode()
        ):
            raise FedBoTorchError(f"{path} exists. Remove it, or use another folder")
    try:
        (folder / "keys").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedBoTorchError(f"cannot write the Flower app: {error}") from None
    for path, text in texts.items():
        writing.write(path, text, force=False)
    return list(texts)
