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


def usual_distributions(earlier: Sequence[FrozenTrial]) -> Distributions:
    """Return each parameter's distribution, if the last two trials that had it agree.

    One that depends on other parameters thus confines nothing before it is asked for.
    """
    latest: dict[str, list[BaseDistribution]] = {}
    for trial in earlier:
        for name, distribution in trial.distributions.items():
            latest[name] = [*latest.get(name, [])[-1:], distribution]
    return {name: two[0] for name, two in latest.items() if two[0] == two[-1]}


def fixed_params(study: Study, trial: FrozenTrial) -> Params:
    """Return what `PartialFixedSampler`, `enqueue_trial` or earlier calls fixed."""
    values: Params = {}
    sampler: Any = study.sampler
    # It has no public way to tell its base sampler what it fixes.
    while hasattr(sampler, "_fixed_params"):
        values, sampler = sampler._fixed_params | values, sampler._base_sampler
    return values | trial.system_attrs.get("fixed_params", {}) | trial.params


def subspace_for(
    space: SearchSpace, ranges: Distributions, values: Params
) -> Subspace | None:
    """Confine the space to the ranges and values that it can meet, or return None."""
    allowed = {name: _overlap(space, name, each) for name, each in ranges.items()}
    for name in values.keys() & space.axes.keys():
        with suppress(ArgumentError):
            allowed[name] = [space.axes[name].checked(name, values[name])]
    if not any(allowed.values()):
        return None
    subspace = Subspace(space, {name: each for name, each in allowed.items() if each})
    return None if subspace.is_empty else subspace


def _overlap(space: SearchSpace, name: str, distribution: Any) -> list[Any]:
    """Return the options or the ends that both allow, unless that is none or all."""
    axis: Any = space.axes.get(name)
    if isinstance(axis, ChoiceAxis):
        shared = [o for o in axis.options if fitting({name: o}, {name: distribution})]
        return [] if len(shared) == axis.size else shared
    if axis is None or isinstance(distribution, CategoricalDistribution):
        return []
    ends = axis.between(distribution.low, distribution.high)
    return [] if ends == axis.between(axis.low, axis.high) else ends


def confines(space: SearchSpace, ranges: Distributions) -> bool:
    """Tell whether keeping to `ranges` would confine the search."""
    return any(_overlap(space, name, each) for name, each in ranges.items())


def fitting(params: Params, distributions: Distributions) -> Params:
    """Keep the values that lie in their distributions, in the distributions' types."""
    held = {}
    for name, distribution in distributions.items():
        try:
            internal = distribution.to_internal_repr(params[name])
        except (KeyError, ValueError):
            continue
        if distribution._contains(internal):
            held[name] = distribution.to_external_repr(internal)
    return held
