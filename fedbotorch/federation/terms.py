"""A federation's terms, and the checks of its arguments."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.methods.base import Method
from fedbotorch.methods.registry import resolve
from fedbotorch.privacy.budget import Privacy, calibrate, with_default_accountant
from fedbotorch.space import SearchSpace

# The longest float64 in decimal, with a comma.
_BYTES_PER_NUMBER = 25
_HEADER_BYTES = 4_000


@dataclass(frozen=True, init=False, eq=False)
class Terms:
    """The attributes of a `Federation`. Its file and its plan follow from these."""

    space: SearchSpace
    sites: tuple[str, ...]
    trials: int
    privacy: Privacy | None
    initial: int
    direction: str
    method: Method
    schedule: tuple[int, ...]
    seed: int
    name: str | None
    noise_multiplier: float


def settle_method(
    terms: Terms,
    method: str | Method,
    *,
    privacy: Privacy | None,
    initial: int | None,
    schedule: Sequence[int] | None,
) -> None:
    """Set the method, and the terms whose defaults are its own."""
    method = _checked_method(method, terms.space)
    initial = _checked_initial(initial, method, terms.trials)
    check.settle(
        terms,
        method=method,
        privacy=_checked_privacy(privacy, method),
        initial=initial,
        schedule=_checked_schedule(schedule, method, initial, terms.trials),
    )


def _checked_initial(initial: int | None, method: Method, trials: int) -> int:
    if initial is None:
        return min(method.default_initial, trials)
    if (initial := check.integer("initial", initial, 1)) > trials:
        check.refuse("initial", f"at most trials ({trials})", initial)
    return initial


def _checked_method(method: str | Method, space: SearchSpace) -> Method:
    method = resolve(method)
    check.fraction("sample_rate", method.sample_rate, allow_one=True)
    vectors, length = broadcast_shape(method, space)
    if vectors * length * _BYTES_PER_NUMBER + _HEADER_BYTES > check.MAX_MESSAGE_BYTES:
        raise ArgumentError(
            f"method would broadcast {vectors} vectors of {length} numbers, more "
            f"than a message's {check.MAX_MESSAGE_BYTES // 10**6} MB"
        )
    return method


def _checked_privacy(privacy: Privacy | None, method: Method) -> Privacy | None:
    if privacy is None:
        return None
    if not isinstance(privacy, Privacy):
        check.refuse("privacy", "Privacy(epsilon=..., delta=...) or None", privacy)
    return with_default_accountant(privacy, method.default_accountant)


def checked_sites(sites: int | Sequence[str]) -> tuple[str, ...]:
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


def _checked_schedule(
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
    return tuple(schedule) if method.sends_updates else ()


def broadcast_shape(method: Method, space: SearchSpace) -> tuple[int, int]:
    return method.broadcast_shape(space.domain) if method.sends_updates else (0, 0)


def roster_of(terms: Terms) -> list[str]:
    """The sites by number. The order in which they were listed changes nothing."""
    return sorted(terms.sites, key=lambda site: (len(site), site))


def calibrated_noise(terms: Terms) -> float:
    if terms.privacy is None or not terms.schedule:
        return 0.0
    return calibrate(terms.privacy, terms.method.sample_rate, len(terms.schedule))
