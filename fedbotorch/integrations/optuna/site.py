"""The `Site` of a sampler, which Optuna calls from many threads and processes."""

import threading
from typing import Any

import torch
from optuna import Study
from optuna.trial import FrozenTrial

from fedbotorch.federation import Federation
from fedbotorch.integrations.optuna.storage import StudyStorage
from fedbotorch.site import Site
from fedbotorch.space.search_space import Params


class StudySite(Site):
    """It serves any number of studies, and keeps only what saves time."""

    def __init__(
        self, federation: Federation, name: str, prior: torch.nn.Module | None
    ) -> None:
        super().__init__(federation, prior)
        self._name, self.lock = federation.plan.site(name), threading.Lock()
        self._last: StudyStorage | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return StudySite, (self.federation, self._name, self.prior)

    def storage(self, study: Study, but: FrozenTrial | None = None) -> StudyStorage:
        return StudyStorage(study, self.federation, self._name, but)

    def params(self, study: Study, trial: FrozenTrial) -> Params:
        """A trial's setting of the whole space. It is chosen at the first call."""
        with self.lock:
            before = self.storage(study, but=trial)
            if proposal := before.proposal(trial):
                return proposal["params"]
            while True:
                before.reuse(self._last or before)
                self._last = before
                (suggestion,) = self.suggest(before)
                before.propose(trial, suggestion)
                # Optuna has no lock between processes. Of two that write the same
                # point, at least one sees the other's here, and chooses again.
                after, x = self.storage(study, but=trial), suggestion.x
                if before.history.holds(x) or not after.history.holds(x):
                    return suggestion.params
                before = after
