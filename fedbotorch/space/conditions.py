"""Under which options of which choices each parameter exists."""

from collections.abc import Mapping
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.space.axes import Axis, ChoiceAxis
from fedbotorch.space.parameters import Parameter

Needs = dict[str, set[int]]
"""For each of some choices, the numbers of the options that will do."""


def resolved(
    parameters: Mapping[str, Parameter], axes: Mapping[str, Axis]
) -> dict[str, Needs]:
    """What each parameter needs, with what its choices need in turn."""
    needs: dict[str, Needs] = {}
    for name, parameter in parameters.items():
        label, own = f"the condition of {name!r}", Needs()
        for parent, options in (parameter.when or {}).items():
            check.one_of(f"each key in {label}", parent, parameters)
            if parent not in needs:
                raise ArgumentError(
                    f"{label} names {parent!r}, which must come earlier in parameters"
                )
            if not isinstance(axis := axes[parent], ChoiceAxis):
                raise ArgumentError(f"{label} names {parent!r}, which is no Choice")
            label_each = f"each option of {parent!r} in {label}"
            numbers = {axis.number(axis.checked(label_each, o)) for o in options}
            own = joined(own, needs[parent] | {parent: numbers})
        if impossible := [parent for parent, numbers in own.items() if not numbers]:
            raise ArgumentError(
                f"{label} can never hold: no option of {impossible[0]!r} meets it"
            )
        needs[name] = own
    return needs


def joined(one: Needs, other: Needs) -> Needs:
    """What meets both."""
    return one | {name: one.get(name, each) & each for name, each in other.items()}


def is_ruled_out(
    needs: Needs, params: Mapping[str, Any], axes: Mapping[str, Any]
) -> bool:
    """Whether one of the checked `params` has an option that will not do."""
    return any(
        name in params and axes[name].number(params[name]) not in numbers
        for name, numbers in needs.items()
    )
