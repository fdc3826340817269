"""Reads the parameters of an Optuna study. Import it lazily: Optuna is an extra."""

import logging

from optuna import Study, distributions
from optuna.search_space import intersection_search_space
from optuna.trial import TrialState

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.space.parameters import Choice, Float, Int, Parameter

logger = logging.getLogger("fedbotorch.optuna")


def parameters_of(study: Study) -> dict[str, Parameter]:
    """Return the parameters that vary and are the same in every complete trial."""
    check.instance("study", study, Study)
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    if not trials:
        raise ArgumentError("study has no complete trial to read the parameters from")
    common = intersection_search_space(trials)
    others = sorted({name for trial in trials for name in trial.params} - common.keys())
    names = sorted(name for name in common if not common[name].single())
    why = f"{others} are conditional, or their ranges changed between trials"
    if not names:
        raise ArgumentError(
            "study has no parameter to share" + (f": {why}" if others else "")
        )
    if others:
        logger.warning(f"{why}, so the space leaves them out. See `when=` of Float")
    return {name: _parameter(name, common[name]) for name in names}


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
