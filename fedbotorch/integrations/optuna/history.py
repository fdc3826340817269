"""A study's trials as a site's history."""

import math
from collections.abc import Iterable
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.site import History
from fedbotorch.space import SearchSpace

# The key of a trial's system attribute that holds its proposal: the fields of a
# `Suggestion`, and the federation's `fingerprint`.
PROPOSAL = "fedbotorch:proposal"
Proposal = dict[str, Any]


def proposal_in(attributes: dict[str, Any], federation: Federation) -> Proposal | None:
    """The one in a trial's system attributes, unless it came from another study."""
    found = attributes.get(PROPOSAL, {})
    return found if found.get("fingerprint") == federation.fingerprint else None


def fill(
    history: History, trials: Iterable[FrozenTrial], federation: Federation
) -> None:
    for trial in trials:
        proposal = proposal_in(trial.system_attrs, federation)
        x = _point(trial, proposal, federation.space)
        if x is not None and trial.state.is_finished():
            history.finish(trial.number, x, _value(trial))
        elif x is not None:
            history.start(trial.number, x)
        elif proposal is not None:
            # It left the space, so it teaches nothing. As a pending point it still
            # keeps the same proposal from being made for ever.
            history.start(trial.number, proposal["x"])
    name = "the number of the study's trials in the federation's space"
    check.integer(name, len(history), high=check.MAX_TRIALS)


def _point(
    trial: FrozenTrial, proposal: Proposal | None, space: SearchSpace
) -> list[float] | None:
    """Where a trial lies, or None if that is outside the space or not known.

    The proposal stands in for what the objective has not asked for.
    """
    proposed = proposal["params"] if proposal else {}
    known = proposed | trial.system_attrs.get("fixed_params", {}) | trial.params
    params = {name: known[name] for name in space.parameters if name in known}
    if proposal and params == proposed:
        # Encoding the values would differ from the suggested point by rounding.
        return proposal["x"]
    try:
        return space.encode(params).tolist()
    except ArgumentError:
        return None


def _value(trial: FrozenTrial) -> float | None:
    """None, which ranks last, unless it is complete. A pruned trial has a value too."""
    value = trial.value if trial.state == TrialState.COMPLETE else None
    return value if value is not None and math.isfinite(value) else None
