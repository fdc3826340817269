"""A study as a site's storage. It holds all of the sampler's state."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from fedbotorch import checks as check
from fedbotorch.errors import StorageError
from fedbotorch.federation import Federation
from fedbotorch.federation.arguments import BYTES_PER_NUMBER
from fedbotorch.formats import check_format, prefix_errors
from fedbotorch.formats.store import now
from fedbotorch.integrations.optuna.history import (
    PROPOSAL,
    Proposal,
    history_of,
    proposal_in,
)
from fedbotorch.messages import Broadcast, Envelope, Update
from fedbotorch.privacy.ledger import Ledger, resolve_ledger
from fedbotorch.secure.keys import Key
from fedbotorch.trials import History, TrialRecord
from fedbotorch.tuner import Tuner

_FORMAT, _VERSION = "fedbotorch.study", 1
_MYSQL_BYTES = 65_535
_PIN = "fedbotorch:site"
_UPDATE = "fedbotorch:update:{}"
_BROADCAST = "fedbotorch:broadcast:{}"
_ENVELOPE = "fedbotorch:envelope:{}"
_LEDGER = "fedbotorch:ledger"


class StudyStorage:
    """A snapshot of a study. The first one ties the study to its federation and site.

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
        """The reason for each scored trial that is left out of the history."""
        return self._read[1]

    def broadcasts(self) -> dict[int, Broadcast]:
        self._parsed = {
            text: self._parsed.get(text) or Broadcast.from_json(text)
            for text in self._broadcast_texts()
        }
        return {broadcast.round: broadcast for broadcast in self._parsed.values()}

    def add_broadcast(self, broadcast: Broadcast) -> None:
        note = {"message": broadcast.to_json(), "time": now()}
        self._note(_BROADCAST.format(broadcast.round), note)

    def update(self, round_: int, make: Callable[[], Update]) -> Update:
        """Return a round's recorded update. If there is none yet, record `make()`."""
        if (name := _UPDATE.format(round_)) not in self._notes:
            text, trials = make().to_json(), len(self.history)
            self._note(name, {"message": text, "trials": trials, "time": now()})
        return Update.from_json(self._notes[name]["message"])

    def envelope(
        self, update: Update, key: Key | None, ledger: Ledger | None
    ) -> Envelope:
        """Return a round's envelope, which is charged and recorded when it is made."""
        study = f"study {self._study.study_name!r}"
        ledger, mark = resolve_ledger(study, known := self._notes.get(_LEDGER), ledger)
        if mark is not None and mark != known:
            self._note(_LEDGER, mark)
        if (name := _ENVELOPE.format(update.round)) not in self._notes:
            sealer = Tuner(self._federation, self._site, key=key, ledger=ledger)
            self._note(name, {"message": sealer.seal(update).to_json(), "time": now()})
        return Envelope.from_json(self._notes[name]["message"])

    def proposal(self, trial: FrozenTrial) -> Proposal | None:
        attributes = self._storage.get_trial_system_attrs(trial._trial_id)
        return proposal_in(attributes, self._federation)

    def propose(self, trial: FrozenTrial, suggested: TrialRecord) -> None:
        proposal = {
            name: getattr(suggested, name) for name in ("x", "params", "source")
        }
        proposal["fingerprint"] = self._federation.fingerprint
        self._storage.set_trial_system_attr(trial._trial_id, PROPOSAL, proposal)

    def reuse(self, earlier: "StudyStorage") -> None:
        """Take over the caches of an earlier snapshot, where they are still valid."""
        self._parsed = earlier._parsed
        # The optimizer's cache holds only while trials and broadcasts are added.
        has_heard_all = self._parsed.keys() <= set(self._broadcast_texts())
        if self.history.extends(earlier.history) and has_heard_all:
            self.history.cache = earlier.history.cache

    def _broadcast_texts(self) -> list[str]:
        keys = map(_BROADCAST.format, range(len(self._federation.schedule)))
        return [note["message"] for note in map(self._notes.get, keys) if note]

    def _check_room(self) -> None:
        backend = getattr(self._storage, "_backend", self._storage)
        engine = getattr(backend, "engine", None)
        if engine is None or engine.name not in ("mysql", "mariadb"):
            return
        rounds, secure = self._federation.rounds, self._federation.secure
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
        own = self._federation.fingerprint
        if _PIN not in self._notes:
            header = {"format": _FORMAT, "version": _VERSION}
            self._note(_PIN, header | {"fingerprint": own, "site": site})
        with prefix_errors(f"cannot read {study}"):
            check_format(pin := self._notes[_PIN], _FORMAT, _VERSION)
        if pin["fingerprint"] != own:
            raise StorageError(
                f"{study} belongs to another federation. "
                f"{self._federation.advice(pin['fingerprint'])}Give a new campaign a "
                "new study, and carry the trials over with new.add_trials(old.trials)"
            )
        if pin["site"] != site:
            raise StorageError(f"{study} belongs to site {pin['site']!r}, not {site!r}")

    def _note(self, key: str, note: dict[str, Any]) -> None:
        self._notes[key] = note
        self._storage.set_study_user_attr(self._id, key, note)
