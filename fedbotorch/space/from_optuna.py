"""Reads the parameters of an Optuna study. Import it lazily: Optuna is an extra."""

import logging
from dataclasses import replace
from typing import Any

from optuna import Study, distributions
from optuna.search_space import intersection_search_space
from optuna.trial import FrozenTrial, TrialState

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.space.axes import DiscreteAxis, axis_of
from fedbotorch.space.parameters import Choice, Float, Int, Parameter

logger = logging.getLogger("fedbotorch.optuna")


def parameters_of(study: Study, conditions: bool) -> dict[str, Parameter]:
    """Return the parameters that vary and are the same in every complete trial.

    With `conditions`, those whose absence one other parameter explains follow them.
    """
    check.instance("study", study, Study)
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    if not trials:
        raise ArgumentError("study has no complete trial to read the parameters from")
    common = intersection_search_space(trials)
    others = sorted({name for trial in trials for name in trial.params} - common.keys())
    found = {n: _parameter(n, d) for n, d in sorted(common.items()) if not d.single()}
    while conditions and (children := _children(found, others, trials)):
        found |= children
        others = [name for name in others if name not in children]
    why = f"{others} are conditional, or their ranges changed between trials"
    if not found:
        raise ArgumentError(
            "study has no parameter to share" + (f": {why}" if others else "")
        )
    if others:
        hint = "`when=` of Float" if conditions else "`conditions=True`"
        logger.warning(f"{why}, so the space leaves them out. See {hint}")
    return found


def _children(
    parents: dict[str, Parameter], names: list[str], trials: list[FrozenTrial]
) -> dict[str, Parameter]:
    """Return those of `names` whose presence exactly one of `parents` explains."""
    children = {}
    for name in names:
        having = [trial for trial in trials if name in trial.params]
        distribution = intersection_search_space(having).get(name)
        when = {
            parent: values
            for parent, kind in parents.items()
            if (values := _values_that_bring(name, parent, kind, trials))
        }
        if distribution and not distribution.single() and len(when) == 1:
            children[name] = replace(_parameter(name, distribution), when=when)
    return children


def _values_that_bring(
    name: str, parent: str, kind: Parameter, trials: list[FrozenTrial]
) -> list[Any]:
    """Return the values of `parent` under which trials have `name`, if they decide it.

    Each value must have been tried, or the condition would be a guess, and would
    publish what this site has tried.
    """
    if not isinstance(axis := axis_of(kind), DiscreteAxis):
        return []
    having, lacking = set[int](), set[int]()
    for trial in trials:
        if parent in trial.params:
            try:
                number = axis.number(axis.checked(parent, trial.params[parent]))
            except ArgumentError:  # An enqueued value may lie outside its range.
                continue
            (having if name in trial.params else lacking).add(number)
        elif name in trial.params:
            return []
    if not lacking or having & lacking or len(having | lacking) < axis.size:
        return []
    return list(map(axis.value, sorted(having)))


def _parameter(name: str, distribution: distributions.BaseDistribution) -> Parameter:
    try:
        match distribution:
            case distributions.CategoricalDistribution(choices=choices):
                return Choice(choices)
            case distributions.IntDistribution() as d:
                return Int(d.low, d.high, log=d.log, step=d.step)
            case distributions.FloatDistribution() as f:
                return Float(f.low, f.high, log=f.log, step=f.step)
        check.refuse("its distribution", "of floats, integers or choices", distribution)
    except ArgumentError as error:
        raise ArgumentError(f"study's parameter {name!r}: {error}") from None
