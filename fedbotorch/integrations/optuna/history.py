"""A study's trials as a method takes them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor

from fedbotorch import _checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.integrations.optuna.notes import Notes, Proposal
from fedbotorch.space import SearchSpace


class History(NamedTuple):
    """The finished points, `n x d`, their scores, `n`, and `p x d` pending points."""

    X: Tensor
    Y: Tensor
    pending: Tensor

    def holds(self, x: Tensor) -> bool:
        return bool((torch.cat([self.X, self.pending]) == x).all(-1).any())

    def extends(self, earlier: "History") -> bool:
        """Whether its finished trials are those of `earlier`, and then perhaps more."""
        count = len(earlier.X)
        return self.X[:count].equal(earlier.X) and torch.allclose(
            self.Y[:count], earlier.Y, rtol=0, atol=0, equal_nan=True
        )


def read(
    notes: Notes, trials: Iterable[FrozenTrial], space: SearchSpace, sign: float
) -> History:
    points, scores, pending = [], [], []
    for trial in trials:
        proposal = notes.proposal(trial.system_attrs)
        x = _point(trial, proposal, space)
        if x is not None and trial.state.is_finished():
            points.append(x)
            scores.append(sign * _value(trial))
        elif x is not None:
            pending.append(x)
        elif proposal is not None:
            # It left the space, so it teaches nothing. As a pending point it still
            # keeps the same proposal from being made for ever.
            pending.append(proposal["x"])
    name = "the number of the study's trials in the federation's space"
    check.integer(name, len(points), high=check.MAX_TRIALS)
    X, Y, P = (torch.tensor(v, dtype=torch.float64) for v in (points, scores, pending))
    return History(X.reshape(-1, space.dim), Y, P.reshape(-1, space.dim))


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


def _value(trial: FrozenTrial) -> float:
    """NaN, which ranks last, unless it is complete. A pruned trial has a value too."""
    value = trial.value if trial.state == TrialState.COMPLETE else None
    return value if value is not None and math.isfinite(value) else math.nan
