"""The checks of a federation's arguments."""

import itertools
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fedbotorch import _checks as check
from fedbotorch.errors import ArgumentError, PrivacyWarning
from fedbotorch.methods.base import Method
from fedbotorch.methods.registry import resolve
from fedbotorch.privacy.budget import Privacy
from fedbotorch.space import SearchSpace

# The longest float64 in decimal, with a comma.
_BYTES_PER_NUMBER = 25
_HEADER_BYTES = 4_000
_ROUNDING = 1e-6


def checked(
    space: SearchSpace,
    sites: int | Sequence[str],
    trials: int,
    privacy: Privacy | None,
    initial: int | None,
    direction: str,
    method: str | Method,
    schedule: Sequence[int] | None,
    seed: int,
    name: str | None,
) -> dict[str, Any]:
    """`Federation`'s arguments as its attributes, with the defaults filled in."""
    check.instance("space", space, SearchSpace)
    trials = check.integer("trials", trials, 1, check.MAX_TRIALS)
    initial = (
        min(5, trials) if initial is None else check.integer("initial", initial, 1)
    )
    if initial > trials:
        check.refuse("initial", f"at most trials ({trials})", initial)
    if privacy is not None and not isinstance(privacy, Privacy):
        check.refuse("privacy", "Privacy(epsilon=..., delta=...) or None", privacy)
    method = resolve(method)
    check.fraction("sample_rate", method.sample_rate, allow_one=True)
    _check_broadcast_size(*broadcast_shape(method, space))
    return {
        "space": space,
        "sites": _roster(sites),
        "trials": trials,
        "privacy": privacy,
        "initial": initial,
        "direction": check.one_of("direction", direction, ("minimize", "maximize")),
        "method": method,
        "schedule": _schedule(schedule, method, initial, trials),
        "seed": check.integer("seed", seed),
        "name": None if name is None else check.text("name", name),
    }


def broadcast_shape(method: Method, space: SearchSpace) -> tuple[int, int]:
    return method.broadcast_shape(space._domain) if method._shares else (0, 0)


def warn_of_large_delta(privacy: Privacy, sites: int) -> None:
    if privacy.delta > (ceiling := min(1e-3, 1 / sites)):
        warnings.warn(
            f"delta={privacy.delta:.3g} is above {ceiling:.3g}, the lesser of "
            "0.001 and 1 / sites. A guarantee this weak allows a site's data to be "
            "exposed outright with that probability",
            PrivacyWarning,
            stacklevel=3,
        )


def training_data(train_X: Tensor, train_Y: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """BoTorch's `n x d` and `n x 1` as a method takes them: `n x d` and `n`."""
    X = check.instance("train_X", train_X, Tensor).detach().cpu().double()
    Y = check.instance("train_Y", train_Y, Tensor).detach().cpu().double()
    if X.ndim != 2 or X.shape[-1] != dim:
        check.refuse("train_X's shape", f"n x {dim}", tuple(X.shape))
    if Y.shape != (len(X), 1):
        check.refuse("train_Y's shape", f"{len(X)} x 1", tuple(Y.shape))
    check.integer("the number of points in train_X", len(X), high=check.MAX_TRIALS)
    if not ((X >= -_ROUNDING) & (X <= 1 + _ROUNDING)).all():
        raise ArgumentError("train_X must lie in the unit cube; see SearchSpace.encode")
    return X.clamp(0, 1), Y.where(Y.isfinite(), float("nan"))[:, 0]


def _roster(sites: int | Sequence[str]) -> tuple[str, ...]:
    if isinstance(check.plain(sites), int | float):
        return tuple(map(str, range(check.integer("sites", sites, 1, check.MAX_SITES))))
    names = check.ordered("sites", sites)
    check.integer("the number of sites", len(names), 1, check.MAX_SITES)
    for name in names:
        check.text("each name in sites", name)
    ((commonest, count),) = Counter(names).most_common(1)
    if count > 1:
        raise ArgumentError(f"sites holds {commonest!r} {count} times")
    return tuple(names)


def _schedule(
    schedule: Sequence[int] | None, method: Method, initial: int, trials: int
) -> tuple[int, ...]:
    if schedule is None:
        schedule = method.schedule(initial, trials)
    schedule = [
        check.integer("each entry of schedule", count, 1, trials)
        for count in check.ordered("schedule", schedule)
    ]
    if any(a >= b for a, b in itertools.pairwise(schedule)):
        check.refuse("schedule", "strictly increasing", schedule)
    return tuple(schedule) if method._shares else ()


def _check_broadcast_size(vectors: int, length: int) -> None:
    if vectors * length * _BYTES_PER_NUMBER + _HEADER_BYTES > check.MAX_MESSAGE_BYTES:
        raise ArgumentError(
            f"method would broadcast {vectors} vectors of {length} numbers, more "
            f"than a message's {check.MAX_MESSAGE_BYTES // 10**6} MB"
        )
