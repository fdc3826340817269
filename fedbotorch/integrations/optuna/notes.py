"""What the sampler keeps in a study, which is all of its state."""

from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from fedbotorch._files import check_format, naming
from fedbotorch._store import now
from fedbotorch.errors import StorageError
from fedbotorch.federation import Federation
from fedbotorch.messages import Broadcast, Update

_FORMAT, _VERSION = "fedbotorch.study", 1
_PIN = "fedbotorch:site"
_UPDATE = "fedbotorch:update:{}"
_BROADCAST = "fedbotorch:broadcast:{}"
_PROPOSAL = "fedbotorch:proposal"

# A trial's `x`, its `params`, their `source`, and the federation's `fingerprint`.
Proposal = dict[str, Any]


class Notes:
    """A study's notes as they stand now. Opening them pins the study to the site.

    It reads the storage directly, as Optuna's samplers do, since Hyperband hands a
    sampler a view of the study that hides the other brackets and all attributes.
    """

    def __init__(self, study: Study, federation: Federation, site: str) -> None:
        self._storage, self._id = study._storage, study._study_id
        self._federation = federation
        self._attributes = dict(self._storage.get_study_user_attrs(self._id))
        self._pin(f"study {study.study_name!r}", site)

    def trials(self) -> list[FrozenTrial]:
        return self._storage.get_all_trials(self._id, deepcopy=False)

    def update(self, round_: int) -> Update | None:
        note = self._attributes.get(_UPDATE.format(round_))
        return note and Update.from_json(note["message"])

    def add_update(self, update: Update, trials: int) -> None:
        note = {"message": update.to_json(), "trials": trials, "time": now()}
        self._set(_UPDATE.format(update.round), note)

    def broadcasts(self) -> dict[int, str]:
        """Each one's JSON, in the order of their rounds."""
        return {
            round_: note["message"]
            for round_ in range(len(self._federation.schedule))
            if (note := self._attributes.get(_BROADCAST.format(round_)))
        }

    def add_broadcast(self, broadcast: Broadcast) -> None:
        round_ = broadcast.round
        signed = self._federation._broadcast(round_, broadcast.vectors)
        if (held := self.broadcasts().get(round_)) is None:
            note = {"message": signed.to_json(), "time": now()}
            self._set(_BROADCAST.format(round_), note)
        else:
            signed._check_repeats(Broadcast.from_json(held))

    def propose(self, trial: FrozenTrial, **proposal: Any) -> Proposal:
        proposal["fingerprint"] = self._federation.fingerprint
        self._storage.set_trial_system_attr(trial._trial_id, _PROPOSAL, proposal)
        return proposal

    def proposal(self, attributes: dict[str, Any]) -> Proposal | None:
        """The one in a trial's system attributes, unless it came from another study."""
        found = attributes.get(_PROPOSAL, {})
        is_ours = found.get("fingerprint") == self._federation.fingerprint
        return found if is_ours else None

    def _pin(self, study: str, site: str) -> None:
        own = {"fingerprint": self._federation.fingerprint, "site": site}
        if _PIN not in self._attributes:
            self._set(_PIN, {"format": _FORMAT, "version": _VERSION, **own})
        pin = self._attributes[_PIN]
        with naming(f"cannot read {study}"):
            check_format(pin, _FORMAT, _VERSION)
        if pin["fingerprint"] != own["fingerprint"]:
            raise StorageError(
                f"{study} belongs to another federation. Give a new campaign a new "
                "study, and carry the trials over with new.add_trials(old.trials)"
            )
        if pin["site"] != site:
            raise StorageError(f"{study} belongs to site {pin['site']!r}, not {site!r}")

    def _set(self, key: str, note: dict[str, Any]) -> None:
        self._storage.set_study_user_attr(self._id, key, note)
        self._attributes[key] = note
