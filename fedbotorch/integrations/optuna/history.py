"""A study's trials as a site's history."""

from collections.abc import Sequence
from typing import Any

from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.integrations.optuna.measures import Measures
from fedbotorch.site import History
from fedbotorch.space import SearchSpace

# The key of a trial's system attribute that holds its proposal: the fields of a
# `Suggestion`, and the federation's `fingerprint`.
PROPOSAL = "fedbotorch:proposal"
Proposal = dict[str, Any]
_SCORED = (TrialState.COMPLETE, TrialState.PRUNED)


def proposal_in(attributes: dict[str, Any], federation: Federation) -> Proposal | None:
    """The one in a trial's system attributes, unless it came from another study."""
    found = attributes.get(PROPOSAL, {})
    return found if found.get("fingerprint") == federation.fingerprint else None


def history_of(
    site: str,
    trials: Sequence[FrozenTrial],
    directions: Sequence[StudyDirection],
    federation: Federation,
) -> tuple[History, dict[int, str]]:
    """The history, and why each finished trial that it lacks is left out."""
    finished = [trial for trial in trials if trial.state.is_finished()]
    measures = Measures(finished, directions, federation.plan.goal)
    history, left_out = History(site, *measures.widths, is_pruned=True), {}
    for trial in trials:
        proposal = proposal_in(trial.system_attrs, federation)
        try:
            x = _point(trial, proposal, federation.space)
        except ArgumentError as error:
            if trial.state in _SCORED:
                left_out[trial.number] = str(error)
            if proposal is not None:
                # It left the space, so it teaches nothing. As a pending point it still
                # keeps the same proposal from being made for ever.
                history.start(trial.number, proposal["x"])
            continue
        if trial.state.is_finished():
            history.finish(trial.number, x, measures.of(trial))
        else:
            history.start(trial.number, x)
    name = "the number of the study's trials in the federation's space"
    check.integer(name, len(history), high=check.MAX_TRIALS)
    return history, left_out


def _point(
    trial: FrozenTrial, proposal: Proposal | None, space: SearchSpace
) -> list[float]:
    """Where a trial lies, or a refusal if that is outside the space or not known.

    The proposal stands in for what the objective has not asked for. Without one, a
    parameter that a scored trial never asked for had no effect, like an inactive one.
    """
    proposed = proposal["params"] if proposal else {}
    known = proposed | trial.system_attrs.get("fixed_params", {}) | trial.params
    params = {name: known[name] for name in space.parameters if name in known}
    if proposal and params == proposed:
        # Encoding the values would differ from the suggested point by rounding.
        return proposal["x"]
    check_params = space.partial if params and trial.state in _SCORED else space.checked
    return space.encode_partial(check_params("params", params)).tolist()
