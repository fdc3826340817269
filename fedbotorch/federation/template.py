"""The commented file that a new federation starts from."""

import secrets
from collections.abc import Sequence
from datetime import date
from importlib import resources
from pathlib import Path
from typing import Any

import tomlkit

from fedbotorch.errors import ArgumentError
from fedbotorch.federation import document
from fedbotorch.federation.arguments import checked_sites
from fedbotorch.federation.federation import Federation
from fedbotorch.formats import read_text
from fedbotorch.secure.keys import checked_public


def filled(
    sites: int | list[str] | None,
    trials: int | None,
    epsilon: float | None,
    secure: dict[str, Any] | None = None,
) -> str:
    """Name a new campaign, fill in the terms that are not None, and check them."""
    text = (resources.files(__package__) / "template.toml").read_text(encoding="utf-8")
    file: Any = tomlkit.parse(text)
    for table, key, value in [
        # No message of an earlier campaign can then pass for one of this one.
        (file, "name", f"campaign-{date.today()}-{secrets.token_hex(6)}"),
        (file, "sites", sites),
        (file, "trials", trials),
        (file, "secure", secure),
        (file["privacy"], "epsilon", epsilon),
    ]:
        if value is not None:
            table[key] = value
    terms = document.to_arguments(file.unwrap() | {"initial": None})
    file["initial"] = Federation(**terms).initial
    return tomlkit.dumps(file)


def secure_table(
    folder: Path, sites: int | list[str] | None, holders: list[str]
) -> dict[str, Any]:
    """Read a folder of NAME.pub. Unless `sites` is given, all are sites."""
    paths = {path.stem: path for path in sorted(folder.glob("[!.]*.pub"))}
    if not paths:
        raise ArgumentError(f"{folder} holds no NAME.pub; `fedbotorch keys` makes them")

    def keys(names: Sequence[str]) -> dict[str, str]:
        for name in (name for name in names if name not in paths):
            raise ArgumentError(
                f"{folder} has no {name}.pub; `fedbotorch keys` makes it"
            )
        return {n: checked_public(str(paths[n]), read_text(paths[n])) for n in names}

    roster = checked_sites(list(paths) if sites is None else sites)
    return {
        "colluding": 1,
        "sites": keys(roster),
        "holders": keys(holders),
    }
