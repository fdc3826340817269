"""What files and stores that were made under an earlier default mean."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

# The default method of the first release.
_FIRST_DEFAULT = "shared-prior"


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Spell out what a file of version 1 means by leaving a key out."""
    return {"method": _FIRST_DEFAULT} | document


def earlier_readings(arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the ways in which the first release may have read a program's arguments.

    A message or a study holds only a fingerprint, so these are tried against it. The
    program may have given each of these arguments, or left it to the default.
    """
    privacy = arguments["privacy"]
    for privacy_, initial, schedule in itertools.product(
        (privacy and replace(privacy, accountant=None), privacy),
        (None, arguments["initial"]),
        (None, arguments["schedule"]),
    ):
        changes = {"privacy": privacy_, "initial": initial, "schedule": schedule}
        yield {**arguments, **changes, "method": _FIRST_DEFAULT}
