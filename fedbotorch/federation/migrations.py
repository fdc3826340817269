"""What files and stores that were made under an earlier default mean."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

# The default methods of the first release, and of the second.
_FIRST_DEFAULT, _SECOND_DEFAULT = "shared-prior", "shared-gp"


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Spell out what a file means by leaving a key out, so that no default changes it.

    A file that states no version is of version 1, unless it could not have been: a
    guarantee with no delta came with version 3.
    """
    privacy = document.get("privacy")
    is_pure = isinstance(privacy, dict) and "delta" not in privacy
    if (version := document.get("version", 3 if is_pure else 1)) > 2:
        return document
    if version == 2:
        return {"method": _SECOND_DEFAULT} | document
    if isinstance(privacy, dict):
        neighbours = privacy.get("neighbours")
        privacy = privacy | {"neighbours": "zero" if neighbours is None else neighbours}
        document = document | {"privacy": privacy}
    return {"method": _FIRST_DEFAULT} | document


def earlier_readings(arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the ways in which an earlier release may have read a program's arguments.

    A message or a study holds only a fingerprint, so these are tried against it. The
    program may have given each of these arguments, or left it to the default.
    """
    privacy = arguments["privacy"] and replace(arguments["privacy"], neighbours="zero")
    yield {**arguments, "privacy": privacy}
    for method, privacy_, initial, schedule in itertools.product(
        (_SECOND_DEFAULT, _FIRST_DEFAULT),
        (privacy and replace(privacy, accountant=None), privacy, arguments["privacy"]),
        (None, arguments["initial"]),
        (None, arguments["schedule"]),
    ):
        changes = {"privacy": privacy_, "initial": initial, "schedule": schedule}
        yield {**arguments, **changes, "method": method}
