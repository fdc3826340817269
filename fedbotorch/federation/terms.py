"""A federation's terms, and the checks of its arguments."""

import itertools
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation.pace import Pace, screened_by_default
from fedbotorch.methods.base import Method
from fedbotorch.methods.registry import resolve
from fedbotorch.privacy.budget import Privacy, calibrate
from fedbotorch.secure.terms import SecureSum
from fedbotorch.space import SearchSpace
from fedbotorch.space.search_space import Params
from fedbotorch.trial.goal import Direction, Limits

# The longest float64 in decimal, with a comma.
BYTES_PER_NUMBER = 25
_HEADER_BYTES = 4_000
_NOTES = ("purpose", "controller", "contact", "retention")


@dataclass(frozen=True, init=False, eq=False)
class Terms:
    """The attributes of a `Federation`. Its file and its plan follow from these."""

    space: SearchSpace
    sites: tuple[str, ...]
    trials: int
    privacy: Privacy | None
    initial: int
    direction: Direction
    method: Method
    schedule: tuple[float, ...]
    seed: int
    name: str | None
    noise_multiplier: float
    steps: int | None = None
    start: tuple[Params, ...] | None = None
    limits: Limits | None = None
    secure: SecureSum | None = None
    notes: Mapping[str, str] | None = None


def settle_method(
    terms: Terms,
    method: str | Method,
    *,
    privacy: Privacy | None,
    initial: int | None,
    schedule: Sequence[float] | None,
) -> None:
    """Set the method, and the terms whose defaults are its own."""
    method = _checked_method(method, terms.space)
    initial = _checked_initial(initial, method, terms)
    check.settle(
        terms,
        method=method,
        privacy=_checked_privacy(privacy, method),
        initial=initial,
        schedule=_checked_schedule(schedule, method, initial, terms),
    )


def default_initial(method: Method, terms: Terms) -> int:
    """Every site has the same starts, so two trials of its own follow them."""
    starts = len(terms.start or ())
    own = max(screened_by_default(terms.steps), 2 if starts else 0)
    return max(method.default_initial, starts + own)


def _checked_initial(initial: int | None, method: Method, terms: Terms) -> int:
    trials = terms.trials
    if initial is None:
        usual = default_initial(method, terms)
        return usual if screened_by_default(terms.steps) else min(usual, trials)
    initial = check.integer("initial", initial, 1, check.MAX_TRIALS)
    # Stopped trials cost less than one each.
    if initial > trials and not terms.steps:
        check.refuse("initial", f"at most trials ({trials})", initial)
    return initial


def _checked_method(method: str | Method, space: SearchSpace) -> Method:
    method = resolve(method)
    check.fraction("sample_rate", method.sample_rate, allow_one=True)
    vectors, length = broadcast_shape(method, space)
    if vectors * length * BYTES_PER_NUMBER + _HEADER_BYTES > check.MAX_MESSAGE_BYTES:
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
    return replace(privacy, accountant=privacy.accountant or method.default_accountant)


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
    spelled: dict[str, str] = {}
    for name in names:
        if (twin := spelled.setdefault(check.composed(name), name)) != name:
            warnings.warn(
                f"the sites {twin!a} and {name!a} look alike, but are two", stacklevel=4
            )
    return tuple(names)


def checked_notes(notes: Mapping[str, str] | None) -> dict[str, str] | None:
    if notes is None:
        return None
    for topic in check.instance("notes", notes, Mapping):
        check.one_of("each key of notes", topic, _NOTES)
    stated = (topic for topic in _NOTES if notes.get(topic, "") != "")
    return {t: check.text(f"notes[{t!r}]", notes[t]) for t in stated} or None


def _checked_schedule(
    schedule: Sequence[float] | None, method: Method, initial: int, terms: Terms
) -> tuple[float, ...]:
    if schedule is None and terms.steps:
        pace = Pace(terms.steps, initial, len(terms.start or ()))
        schedule = pace.schedule(method, terms.trials)
    elif schedule is None:
        schedule = method.schedule(initial, terms.trials)
    schedule = [_checked_cost(c, terms) for c in check.ordered("schedule", schedule)]
    if any(a >= b for a, b in itertools.pairwise(schedule)):
        check.refuse("schedule", "strictly increasing", schedule)
    return tuple(schedule) if method.sends_updates else ()


def _checked_cost(cost: float, terms: Terms) -> float:
    name = "each entry of schedule"
    if not terms.steps:
        return check.integer(name, cost, 1, terms.trials)
    if check.positive(name, cost) > terms.trials - 1:
        check.refuse(
            name, f"at most {terms.trials - 1}, which every site reaches", cost
        )
    # So that 2 and 2.0 give one fingerprint.
    return int(cost) if cost == int(cost) else float(cost)


def broadcast_shape(method: Method, space: SearchSpace) -> tuple[int, int]:
    return method.broadcast_shape(space.domain) if method.sends_updates else (0, 0)


def roster_of(terms: Terms) -> list[str]:
    """The sites by number. The order in which they were listed changes nothing."""
    return sorted(terms.sites, key=lambda site: (len(site), site))


def calibrated_noise(terms: Terms) -> float:
    if terms.privacy is None or not terms.schedule:
        return 0.0
    return calibrate(terms.privacy, terms.method.sample_rate, len(terms.schedule))


def noise_factor(terms: Terms) -> float:
    """The noise in a broadcast, over that from which ε is computed."""
    return 1.0 if terms.secure is None else terms.secure.noise_factor
