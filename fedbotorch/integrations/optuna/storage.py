"""A study as a site's storage. It holds all of the sampler's state."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from fedbotorch import checks as check
from fedbotorch.errors import StorageError
from fedbotorch.federation import Federation
from fedbotorch.federation.terms import BYTES_PER_NUMBER
from fedbotorch.formats import check_format, naming
from fedbotorch.formats.store import now
from fedbotorch.integrations.optuna.history import (
    PROPOSAL,
    Proposal,
    history_of,
    proposal_in,
)
from fedbotorch.messages import Broadcast, Envelope, Update
from fedbotorch.privacy.charging import remembered
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure.keys import Key
from fedbotorch.site import History, Storage, Suggestion
from fedbotorch.tuner import Tuner

_FORMAT, _VERSION = "fedbotorch.study", 1
_MYSQL_BYTES = 65_535
_PIN = "fedbotorch:site"
_UPDATE = "fedbotorch:update:{}"
_BROADCAST = "fedbotorch:broadcast:{}"
_ENVELOPE = "fedbotorch:envelope:{}"
_LEDGER = "fedbotorch:ledger"


class StudyStorage(Storage):
    """A study as it stands now. Making one pins the study to the site.

    It reads Optuna's storage directly, as Optuna's samplers do, since Hyperband hands a
    sampler a view of the study that hides the other brackets and all attributes.

    Args:
        but: A trial to leave out of the history.
    """

    def __init__(
        self,
        study: Study,
        federation: Federation,
        site: str,
        but: FrozenTrial | None = None,
    ) -> None:
        count = len(study.directions)
        check.integer("the number of objectives", count, high=check.MAX_OBJECTIVES)
        self._study, self._federation, self._site = study, federation, site
        self._storage, self._id = study._storage, study._study_id
        self._but = None if but is None else but.number
        self._parsed: dict[str, Broadcast] = {}
        self._notes = dict(self._storage.get_study_user_attrs(self._id))
        self._check_room()
        self._pin(f"study {study.study_name!r}", site)

    def trials(self) -> list[FrozenTrial]:
        return self._storage.get_all_trials(self._id, deepcopy=False)

    @cached_property
    def _read(self) -> tuple[History, dict[int, str]]:
        others = [trial for trial in self.trials() if trial.number != self._but]
        return history_of(self._site, others, self._study.directions, self._federation)

    @property
    def history(self) -> History:
        return self._read[0]

    @property
    def left_out(self) -> dict[int, str]:
        """Why each scored trial that the history lacks is not in it."""
        return self._read[1]

    def histories(self) -> list[History]:
        return [self.history]

    def broadcasts(self) -> dict[int, Broadcast]:
        self._parsed = {
            text: self._parsed.get(text) or Broadcast.from_json(text)
            for text in self._broadcast_texts()
        }
        return {broadcast.round: broadcast for broadcast in self._parsed.values()}

    def add_broadcast(self, broadcast: Broadcast) -> None:
        note = {"message": broadcast.to_json(), "time": now()}
        self._note(_BROADCAST.format(broadcast.round), note)

    def updates(self, round_: int) -> list[Update]:
        note = self._notes.get(_UPDATE.format(round_))
        return [Update.from_json(note["message"])] if note else []

    def add_updates(self, updates: Sequence[Update], trials: int) -> None:
        (update,) = updates
        note = {"message": update.to_json(), "trials": trials, "time": now()}
        self._note(_UPDATE.format(update.round), note)

    def envelope(
        self, update: Update, key: Key | None, ledger: Ledger | None
    ) -> Envelope:
        """The round's first, which is paid for and recorded before it is returned."""
        study = f"study {self._study.study_name!r}"
        ledger, mark = remembered(study, known := self._notes.get(_LEDGER), ledger)
        if mark is not None and mark != known:
            self._note(_LEDGER, mark)
        if (name := _ENVELOPE.format(update.round)) not in self._notes:
            sealer = Tuner(self._federation, self._site, key=key, ledger=ledger)
            self._note(name, {"message": sealer.seal(update).to_json(), "time": now()})
        return Envelope.from_json(self._notes[name]["message"])

    def proposal(self, trial: FrozenTrial) -> Proposal | None:
        attributes = self._storage.get_trial_system_attrs(trial._trial_id)
        return proposal_in(attributes, self._federation)

    def propose(self, trial: FrozenTrial, suggestion: Suggestion) -> None:
        proposal = suggestion._asdict() | {"fingerprint": self._federation.fingerprint}
        self._storage.set_trial_system_attr(trial._trial_id, PROPOSAL, proposal)

    def reuse(self, earlier: "StudyStorage") -> None:
        """Take over the work of an earlier look, perhaps at another study."""
        self._parsed = earlier._parsed
        # The method's cache holds only while trials and broadcasts are added.
        has_heard_all = self._parsed.keys() <= set(self._broadcast_texts())
        if self.history.extends(earlier.history) and has_heard_all:
            self.history.cache = earlier.history.cache

    def _broadcast_texts(self) -> list[str]:
        keys = map(_BROADCAST.format, range(len(self._federation.schedule)))
        return [note["message"] for note in map(self._notes.get, keys) if note]

    def _check_room(self) -> None:
        engine = getattr(
            getattr(self._storage, "_backend", self._storage), "engine", None
        )
        if engine is None or engine.name not in ("mysql", "mariadb"):
            return
        rounds, secure = self._federation.plan.rounds, self._federation.secure
        vectors, length = rounds[0].shape if rounds else (0, 0)
        # In base64, each holder's answer takes 11 characters a number, and its header.
        answers = len(secure.holders) * (11 * length + 400) if secure else 0
        if (size := BYTES_PER_NUMBER * vectors * length + answers + 400) > _MYSQL_BYTES:
            raise StorageError(
                f"this federation's broadcasts take up to {size:,} bytes, and MySQL "
                f"keeps only {_MYSQL_BYTES:,} in a study's attribute. Use another "
                "storage"
            )

    def _pin(self, study: str, site: str) -> None:
        federation, notes = self._federation, self._notes
        new = {"format": _FORMAT, "version": _VERSION, "fingerprint": None}
        pin = notes.get(_PIN, new | {"site": site})
        with naming(f"cannot read {study}"):
            check_format(pin, _FORMAT, _VERSION)
        prefixes = (_UPDATE.format(""), _BROADCAST.format(""))
        is_used = _PIN in notes and any(key.startswith(prefixes) for key in notes)
        if federation.claims(study, pin["fingerprint"], has_messages=is_used):
            self._note(_PIN, pin | {"fingerprint": federation.fingerprint})
        elif pin["fingerprint"] != federation.fingerprint:
            raise StorageError(
                f"{study} belongs to another federation. Give a new campaign a new "
                "study, and carry the trials over with new.add_trials(old.trials)"
            )
        if pin["site"] != site:
            raise StorageError(f"{study} belongs to site {pin['site']!r}, not {site!r}")

    def _note(self, key: str, note: dict[str, Any]) -> None:
        self._notes[key] = note
        self._storage.set_study_user_attr(self._id, key, note)
