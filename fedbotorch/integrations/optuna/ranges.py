"""Where the objective's own ranges and fixed values meet the federation's space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial

from fedbotorch.errors import ArgumentError
from fedbotorch.space import SearchSpace
from fedbotorch.space.axes import ChoiceAxis
from fedbotorch.space.search_space import Params
from fedbotorch.space.subspace import Subspace

Distributions = Mapping[str, BaseDistribution]


def usual(earlier: Sequence[FrozenTrial]) -> Distributions:
    """Each parameter's distribution, if the last two trials that had it agree.

    One that depends on other parameters thus confines nothing before it is asked for.
    """
    latest: dict[str, list[BaseDistribution]] = {}
    for trial in earlier:
        for name, distribution in trial.distributions.items():
            latest[name] = [*latest.get(name, [])[-1:], distribution]
    return {name: two[0] for name, two in latest.items() if two[0] == two[-1]}


def fixed(study: Study, trial: FrozenTrial) -> Params:
    """By `PartialFixedSampler`, by `enqueue_trial`, or by being asked for already."""
    values: Params = {}
    sampler: Any = study.sampler
    # It has no public way to tell its base sampler what it fixes.
    while hasattr(sampler, "_fixed_params"):
        values, sampler = sampler._fixed_params | values, sampler._base_sampler
    return values | trial.system_attrs.get("fixed_params", {}) | trial.params


def part_for(
    space: SearchSpace, ranges: Distributions, values: Params
) -> Subspace | None:
    """The part that keeps to all that the space can, or None for the whole of it."""
    allowed = {name: _overlap(space, name, each) for name, each in ranges.items()}
    for name in values.keys() & space.axes.keys():
        with suppress(ArgumentError):
            allowed[name] = [space.axes[name].checked(name, values[name])]
    if not any(allowed.values()):
        return None
    part = Subspace(space, {name: each for name, each in allowed.items() if each})
    return None if part.is_empty else part


def _overlap(space: SearchSpace, name: str, distribution: Any) -> list[Any]:
    """The options or the ends that both have. Empty if that is none, or all."""
    axis: Any = space.axes.get(name)
    if isinstance(axis, ChoiceAxis):
        shared = [o for o in axis.options if fitting({name: o}, {name: distribution})]
        return [] if len(shared) == axis.size else shared
    if axis is None or isinstance(distribution, CategoricalDistribution):
        return []
    ends = axis.between(distribution.low, distribution.high)
    return [] if ends == axis.between(axis.low, axis.high) else ends


def can_meet(space: SearchSpace, ranges: Distributions) -> bool:
    """Whether keeping to `ranges` would confine the search."""
    return any(_overlap(space, name, each) for name, each in ranges.items())


def fitting(params: Params, distributions: Distributions) -> Params:
    """The values that their distributions hold, in those distributions' types."""
    held = {}
    for name, distribution in distributions.items():
        try:
            internal = distribution.to_internal_repr(params[name])
        except (KeyError, ValueError):
            continue
        if distribution._contains(internal):
            held[name] = distribution.to_external_repr(internal)
    return held
