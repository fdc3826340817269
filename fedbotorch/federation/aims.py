"""The checks of the terms that say what the sites aim at, and where they start."""

import math
from collections.abc import Mapping
from typing import Any

from fedbotorch import checks as check
from fedbotorch.space import SearchSpace
from fedbotorch.space.search_space import Params
from fedbotorch.space.subspace import Subspace
from fedbotorch.trial.goal import SIGNS, Direction, Limits


def checked_direction(direction: Direction) -> Direction:
    if not isinstance(direction, Mapping):
        return check.one_of("direction", direction, SIGNS)
    check.integer("the number of objectives", len(direction), 1, check.MAX_OBJECTIVES)
    return {
        check.text("each key of direction", name): check.one_of(
            f"direction[{name!r}]", each, SIGNS
        )
        for name, each in direction.items()
    }


def checked_limits(limits: Limits | None) -> Limits | None:
    if limits is None:
        return None
    if not isinstance(limits, Mapping):
        check.refuse("limits", "a dict such as {'latency': (None, 20)}", limits)
    check.integer("the number of limits", len(limits), high=check.MAX_LIMITS)
    return {
        check.text("each key of limits", name): _checked_ends(f"limits[{name!r}]", ends)
        for name, ends in limits.items()
    } or None


def _checked_ends(label: str, ends: Any) -> tuple[float | None, float | None]:
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        check.refuse(label, "a pair (low, high), with None for no limit", ends)
    low, high = (
        None if end in (None, open_) else check.finite(f"each end of {label}", end)
        for end, open_ in zip(
            map(check.plain, ends), (-math.inf, math.inf), strict=True
        )
    )
    if low is None and high is None:
        check.refuse(label, "a pair with a number in it", ends)
    if low is not None and high is not None and low > high:
        check.refuse(label, "a pair whose low is at most its high", ends)
    return low, high


def checked_start(
    start: Any, space: SearchSpace, trials: int
) -> tuple[Params, ...] | None:
    if start is None:
        return None
    entries = check.ordered("start", start)
    check.integer("the number of settings in start", len(entries), high=trials)
    return (
        tuple(
            checked_wish(space, f"start[{i}]", each) for i, each in enumerate(entries)
        )
        or None
    )


def checked_wish(space: SearchSpace, label: str, params: Any) -> Params:
    """A setting, perhaps partial, that some point of the space has."""
    checked = space.partial(label, params)
    check.integer(f"the number of parameters in {label}", len(checked), 1)
    Subspace.fixing(space, label, checked)
    return checked
