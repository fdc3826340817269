"""The commented file that a new federation starts from."""

import secrets
from datetime import date
from importlib import resources
from pathlib import Path
from typing import Any

import tomlkit

from fedbotorch.errors import ArgumentError
from fedbotorch.federation import document
from fedbotorch.federation.arguments import checked_sites, default_method
from fedbotorch.federation.federation import Federation
from fedbotorch.formats import read_text
from fedbotorch.privacy.guarantee import DELTA
from fedbotorch.secure.keys import checked_public
from fedbotorch.sharing import Ballots, registry

_PRIVACY_END = "epsilon = 3.0\n"
_DELTA = f"""\
# The chance that the promise fails. Keep it far below 1 / sites.
delta = {DELTA}
"""
_COMMENTS = {
    "keys": "Each site's public key. A ballot counts only if its site has signed it.",
    "secure": "The promise holds while at most `colluding` of the holders collude.",
}


def filled(
    sites: int | list[str] | None,
    trials: int | None,
    epsilon: float | None,
    secure: dict[str, Any] | None = None,
    *,
    keys: dict[str, str] | None = None,
    method: str | None = None,
) -> str:
    """Name a new campaign, fill in the terms that are not None, and check them."""
    text = (resources.files(__package__) / "template.toml").read_text(encoding="utf-8")
    method = method or default_method(None, secure, None)
    chosen = registry.resolve(method)
    if secure is not None and isinstance(chosen, Ballots):
        raise ArgumentError("ballots need no secure sum. To sign them, give --keys")
    if chosen.defines("summarise") and not isinstance(chosen, Ballots):
        text = text.replace(_PRIVACY_END, _PRIVACY_END + _DELTA)
    file: Any = tomlkit.parse(text)
    for table, key, value in [
        # No message of an earlier campaign can then pass for one of this one.
        (file, "name", f"campaign-{date.today()}-{secrets.token_hex(6)}"),
        (file, "sites", sites),
        (file, "trials", trials),
        (file, "method", method),
        (file["privacy"], "epsilon", epsilon),
    ]:
        if value is not None:
            table[key] = value
    text = tomlkit.dumps(file)
    for key, table in {"keys": keys, "secure": secure}.items():
        if table is not None:
            text += f"\n# {_COMMENTS[key]}\n{tomlkit.dumps({key: table})}"
    Federation(**document.to_arguments(tomlkit.parse(text).unwrap()))
    return text


def public_keys(folder: Path, names: int | list[str] | None) -> dict[str, str]:
    """Read NAME.pub in a folder for each of the names, or by default every one."""
    paths = {path.stem: path for path in sorted(folder.glob("[!.]*.pub"))}
    if not paths:
        raise ArgumentError(f"{folder} holds no NAME.pub; `fedbotorch keys` makes them")
    wanted = checked_sites(list(paths) if names is None else names)
    for name in (name for name in wanted if name not in paths):
        raise ArgumentError(f"{folder} has no {name}.pub; `fedbotorch keys` makes it")
    return {n: checked_public(str(paths[n]), read_text(paths[n])) for n in wanted}
