"""The commented file that a new federation starts from."""

from importlib import resources
from typing import Any

import tomlkit

from fedbotorch.federation import document
from fedbotorch.federation.agreement import Federation


def filled(
    sites: int | list[str] | None, trials: int | None, epsilon: float | None
) -> str:
    """The template with those terms that are not None, if they make a federation."""
    text = (resources.files(__package__) / "template.toml").read_text(encoding="utf-8")
    file: Any = tomlkit.parse(text)
    for table, key, value in [
        (file, "sites", sites),
        (file, "trials", trials),
        (file["privacy"], "epsilon", epsilon),
    ]:
        if value is not None:
            table[key] = value
    terms = document.arguments(file.unwrap() | {"initial": None})
    file["initial"] = Federation(**terms).initial
    return tomlkit.dumps(file)
