"""The `Site` of a sampler, which Optuna calls from many threads and processes."""

import logging
import threading
from typing import Any

import torch
from optuna import Study
from optuna.trial import FrozenTrial
from torch import Tensor

from fedbotorch.federation import Federation
from fedbotorch.formats.export import counted
from fedbotorch.integrations.optuna.ranges import (
    Distributions,
    can_meet,
    fitting,
    fixed,
    part_for,
    usual,
)
from fedbotorch.integrations.optuna.storage import StudyStorage
from fedbotorch.site import History, Site
from fedbotorch.space.search_space import Params
from fedbotorch.space.subspace import Subspace

logger = logging.getLogger("fedbotorch.optuna")


class StudySite(Site):
    """It serves any number of studies, and keeps only what saves time."""

    def __init__(
        self, federation: Federation, name: str, prior: torch.nn.Module | None
    ) -> None:
        super().__init__(federation, prior)
        self._name, self.lock = federation.plan.site(name), threading.Lock()
        self._last: StudyStorage | None = None
        self._has_reported = False

    def __reduce__(self) -> tuple[Any, ...]:
        return StudySite, (self.federation, self._name, self.prior)

    def _promoted(self, history: History, standings: Tensor) -> None:
        """The study's own pruner decides what runs in full."""

    def storage(self, study: Study, but: FrozenTrial | None = None) -> StudyStorage:
        return StudyStorage(study, self.federation, self._name, but)

    def params(self, study: Study, trial: FrozenTrial, asked: Distributions) -> Params:
        """A trial's values for `asked`, where the federation's space has any.

        Its whole setting is chosen at the first call, and the rest of it again if the
        objective then asks for a range that does not hold its value.
        """
        space = self.federation.space
        with self.lock:
            before = self.storage(study, but=trial)
            if proposal := before.proposal(trial):
                found = fitting(proposal["params"], asked)
                missed = {n: d for n, d in asked.items() if n not in found}
                if not can_meet(space, missed):
                    return found
            ranges = {**usual(before.trials()), **asked}
            part = part_for(space, ranges, fixed(study, trial))
            return fitting(self._propose(study, trial, before, part), asked)

    def _propose(
        self,
        study: Study,
        trial: FrozenTrial,
        before: StudyStorage,
        part: Subspace | None,
    ) -> Params:
        while True:
            before.reuse(self._last or before)
            self._last = before
            self.report_left_out(before, again=False)
            (suggestion,) = self.suggest(before, within=part)
            before.propose(trial, suggestion)
            # Optuna has no lock between processes. Of two that write the same point,
            # at least one sees the other's here, and chooses again.
            after, x = self.storage(study, but=trial), suggestion.x
            if before.history.count(x) or not after.history.count(x):
                return suggestion.params
            before = after

    def report_left_out(self, storage: StudyStorage, *, again: bool) -> None:
        if (left_out := storage.left_out) and (again or not self._has_reported):
            self._has_reported, first = True, min(left_out)
            logger.warning(
                f"{counted(len(left_out), 'trial')} outside the federation's space "
                f"cannot inform the model or an update. "
                f"In trial {first}, {left_out[first]}"
            )
