"""The kinds of parameter that a user declares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError

Option = None | bool | int | float | str
Condition = Mapping[str, Sequence[Option]]

# Up to here, float64 tells neighbouring steps apart with digits to spare.
_MAX_STEPS = 10**12
# A federation's file lists each value of a condition, so a range must be short.
_MAX_VALUES = 10_000


@dataclass(frozen=True)
class Float:
    """A real number from `low` to `high`, both included.

    Args:
        log: Search on a log scale, which needs `low > 0`.
        step: Allow only `low`, `low + step`, and so on up to `high`.
        when: Makes the parameter conditional on values of earlier ones, such as
            `{"optimizer": ["sgd"], "layers": range(3, 9)}`. Under other values it is
            absent from a setting. It may name a `Choice`, an `Int`, or a `Float` that
            has a `step`.

    Examples:
        >>> space = fb.SearchSpace({"lr": fb.Float(1e-4, 1.0, log=True)})
        >>> round(space.decode([0.5])["lr"], 6)
        0.01
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    step: float | None = None
    when: Condition | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        low, high = check.finite("low", self.low), check.finite("high", self.high)
        step = None if self.step is None else check.positive("step", self.step)
        _set_range(self, low, high, step)


@dataclass(frozen=True)
class Int:
    """An integer from `low` to `high`, both included.

    Args:
        log: Search on a log scale, which needs `low > 0`.
        step: Allow only `low`, `low + step`, and so on up to `high`.
        when: As for `Float`.

    Examples:
        >>> fb.SearchSpace({"width": fb.Int(16, 48, step=16)}).decode([0.5])
        {'width': 32}
    """

    low: int
    high: int
    _: KW_ONLY
    log: bool = False
    step: int = 1
    when: Condition | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        low = check.integer("low", self.low, -_MAX_STEPS, _MAX_STEPS)
        high = check.integer("high", self.high, -_MAX_STEPS, _MAX_STEPS)
        _set_range(self, low, high, check.integer("step", self.step, 1))


@dataclass(frozen=True)
class Choice:
    """One of several unordered `options`: strings, numbers, bools or None.

    Args:
        when: As for `Float`.

    Examples:
        >>> fb.SearchSpace({"norm": fb.Choice(["batch", None])}).encode({"norm": None})
        tensor([0., 1.], dtype=torch.float64)
    """

    options: Sequence[Option]
    _: KW_ONLY
    when: Condition | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        options = tuple(check.ordered("options", self.options))
        if not options:
            check.refuse("options", "a list with at least one entry", self.options)
        seen = set()
        for option in options:
            if not isinstance(option, Option):
                check.refuse(
                    "each of options",
                    "a string, number, bool or None (give other objects a name, and "
                    "look it up in the objective)",
                    option,
                )
            if isinstance(option, float):
                check.finite("each number in options", option)
            if option_key(option) in seen:
                raise ArgumentError(f"options holds {option!r} twice")
            seen.add(option_key(option))
        check.assign(self, options=options, when=_checked_condition(self.when))


Parameter = Float | Int | Choice


def option_key(option: Option) -> tuple[bool, Option]:
    """Tell True from 1 and False from 0, which Python takes as equal."""
    return isinstance(option, bool), option


def _checked_condition(when: object) -> Condition | None:
    """Wrap each single value in a tuple. The space checks the names and values."""
    if when is None:
        return None
    if not isinstance(when, Mapping):
        check.refuse("when", "a dict such as {'optimizer': ['sgd']}", when)
    condition = {}
    for name, given in when.items():
        label = f"when[{check.text('each key of when', name)!r}]"
        if isinstance(given, range):
            check.integer(f"the length of {label}", len(given), high=_MAX_VALUES)
        is_single = isinstance(value := check.unwrap(given), Option)
        condition[name] = (value,) if is_single else tuple(check.ordered(label, given))
    return condition or None


def _set_range(parameter: Float | Int, low: float, high: float, step: Any) -> None:
    when = _checked_condition(parameter.when)
    check.assign(parameter, low=low, high=high, step=step, when=when)
    check.instance("log", parameter.log, bool)
    if low >= high:
        check.refuse("low", f"below high ({high})", low)
    check.finite("high - low", high - low)
    if parameter.log and low <= 0:
        check.refuse("low", "above 0 when log=True", low)
    if parameter.log and math.log(low) == math.log(high):
        check.refuse("low", f"further below high ({high}) when log=True", low)
    if step is None:
        return
    # The slack admits Float(0.1, 0.3, step=0.2), whose difference rounds down.
    if step > (high - low) * (1 + 1e-13):
        check.refuse("step", f"at most high - low ({high - low:g})", step)
    smallest = max(abs(low), abs(high)) / _MAX_STEPS
    if step < smallest:
        check.refuse("step", f"at least {smallest:g} for these bounds", step)
