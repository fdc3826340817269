"""A site's steps: the method's, as a batch of one, on a study's trials."""

import threading
from typing import Any

import torch
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.integrations.optuna import history
from fedbotorch.integrations.optuna.history import History
from fedbotorch.integrations.optuna.notes import Notes
from fedbotorch.messages import Broadcast, Update
from fedbotorch.methods.steps import next_points
from fedbotorch.space.search_space import Params


class StudySite:
    """It serves any number of studies and threads, and keeps only what saves time."""

    def __init__(
        self, federation: Federation, name: str, prior: torch.nn.Module | None
    ) -> None:
        self.federation, self._name, self._prior = federation, name, prior
        self._lock = threading.Lock()
        self._cache: dict[str, Any] = {}
        self._seen: History | None = None
        self._parsed: dict[str, Broadcast] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StudySite, (self.federation, self._name, self._prior)

    def notes(self, study: Study) -> Notes:
        check_single_objective(study)
        return Notes(study, self.federation, self._name)

    def params(self, study: Study, trial: FrozenTrial) -> Params:
        """A trial's setting of the whole space. It is chosen at the first call."""
        with self._lock:
            notes = self.notes(study)
            attributes = study._storage.get_trial_system_attrs(trial._trial_id)
            if proposal := notes.proposal(attributes):
                return proposal["params"]
            before = self._history(study, notes, but=trial)
            while True:
                x, source = self._next_point(before, notes)
                params = self.federation.space.decode(x)
                notes.propose(trial, x=x.tolist(), params=params, source=source)
                # Optuna has no lock between processes. Of two that write the same
                # point, at least one sees the other's here, and chooses again.
                after = self._history(study, notes, but=trial)
                if before.holds(x) or not after.holds(x):
                    return params
                before = after

    def update(self, study: Study, round_: int) -> Update:
        with self._lock:
            notes = self.notes(study)
            if (update := notes.update(round_)) is None:
                X, Y, _ = self._history(study, notes)
                site = self.federation._site(self._name, X, Y, {}, prior=self._prior)
                update = self.federation._update(site, round_)
                notes.add_update(update, len(X))
            return update

    def receive(self, study: Study, broadcast: Broadcast) -> None:
        with self._lock:
            self.notes(study).add_broadcast(broadcast)

    def _history(
        self, study: Study, notes: Notes, but: FrozenTrial | None = None
    ) -> History:
        trials = (t for t in notes.trials() if but is None or t.number != but.number)
        sign = 1.0 if study.direction == StudyDirection.MAXIMIZE else -1.0
        return history.read(notes, trials, self.federation.space, sign)

    def _next_point(self, seen: History, notes: Notes) -> tuple[torch.Tensor, str]:
        texts = notes.broadcasts().values()
        # The method's cache holds only while trials and broadcasts are appended.
        has_grown = self._seen is not None and seen.extends(self._seen)
        if not (has_grown and self._parsed.keys() <= set(texts)):
            self._cache = {}
        self._seen = seen
        self._parsed = {t: self._parsed.get(t) or Broadcast.from_json(t) for t in texts}
        pending = seen.pending[None] if len(seen.pending) else None
        site = self.federation._site(
            self._name, seen.X, seen.Y, self._cache, pending=pending, prior=self._prior
        )
        broadcasts = list(self._parsed.values())
        (x,), (source,) = next_points(self.federation.method, site, broadcasts)
        return x, source


def check_single_objective(study: Study) -> None:
    if (count := len(study.directions)) > 1:
        raise ArgumentError(
            f"FederatedSampler tunes one objective, and this study has {count}"
        )
