"""A study as a site's storage. It holds all of the sampler's state."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from optuna import Study
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from fedbotorch import checks as check
from fedbotorch.errors import StorageError
from fedbotorch.federation import Federation
from fedbotorch.federation.arguments import BYTES_PER_NUMBER
from fedbotorch.federation.rounds import Round
from fedbotorch.formats import check_format, prefix_errors
from fedbotorch.formats.store import Database, Store, now, set_facts
from fedbotorch.integrations.optuna.history import (
    PROPOSAL,
    Proposal,
    history_of,
    is_initial,
    proposal_in,
)
from fedbotorch.messages import Ballot, Broadcast, Envelope, Update
from fedbotorch.privacy.ledger import Ledger, resolve_ledger
from fedbotorch.secure.keys import Key
from fedbotorch.site.outbox import Outbox, check_due, check_open
from fedbotorch.trials import History, TrialRecord
from fedbotorch.tuner.layout import LAYOUT

_FORMAT, _VERSION = "fedbotorch.study", 1
_MYSQL_BYTES = 65_535
_PIN = "fedbotorch:site"
_UPDATE = "fedbotorch:update:{}"
_BROADCAST = "fedbotorch:broadcast:{}"
_ENVELOPE = "fedbotorch:envelope:{}"
_LEDGER = "fedbotorch:ledger"


class Credentials(NamedTuple):
    """What a sampler was given to send with, as `Outbox` takes it."""

    key: Key | None
    ledger: Ledger | None
    has_board: bool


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

    @property
    def id(self) -> str | None:
        """A random name of the study. One that the first release made has none."""
        return self._notes[_PIN].get("id")

    def receive(self, checked: Broadcast) -> None:
        """Store what is new in a broadcast."""
        held = self.broadcasts().get(checked.round)
        if broadcast := self._federation.round(checked.round).merged(held, checked):
            note = {"message": broadcast.to_json(), "time": now()}
            self._note(_BROADCAST.format(broadcast.round), note)

    def check_due(self, round_: Round) -> None:
        running = self._storage.get_all_trials(self._id, False, [TrialState.RUNNING])
        finished = len(self.history) + len(self.left_out)
        done = (
            self._rounds(_UPDATE) + self._rounds(_ENVELOPE) + self._rounds(_BROADCAST)
        )
        check_due(round_, finished, len(running), done)

    def is_past_initial(self) -> bool:
        """Tell whether the sampler has run all the initial trials that it ever will."""
        federation, own, is_waiting, has_moved_on = self._federation, 0, False, False
        for trial in self.trials():
            if proposal := proposal_in(trial.system_attrs, federation):
                is_over = trial.state.is_finished()
                own += is_over
                if is_initial(proposal):
                    is_waiting |= not is_over
                elif "fixed_params" not in trial.system_attrs:
                    has_moved_on = True
        # A killed process leaves its trial running for ever.
        is_late = own >= max(federation.initial, federation.trials - 1)
        return is_late or (has_moved_on and not is_waiting)

    def update(
        self,
        round_: int,
        make: Callable[[], Update],
        credentials: Credentials,
    ) -> Update | Envelope:
        """Return a round's recorded message. If there is none, charge and record one.

        In a secure sum the study keeps only the envelope.
        """

        def summary() -> Update:
            if note := self._notes.get(_UPDATE.format(round_)):
                return Update.from_json(note["message"])
            check_open(round_, self._rounds(_BROADCAST))
            return make()

        if self._federation.has_ballots:
            ballot = self.ballot(make, credentials)
            assert ballot is not None
            return ballot
        with self._outbox(credentials) as (outbox, db):
            if self._federation.secure is None:
                update = summary()
                outbox.charge(db, round_, self._rounds(_UPDATE))
                self._record(_UPDATE.format(round_), update, trials=len(self.history))
                return update
            if (name := _ENVELOPE.format(round_)) not in self._notes:
                self._record(name, outbox.seal(db, round_, summary))
        # Earlier releases kept plain updates too. Optuna cannot delete an attribute.
        for number in set(self._rounds(_UPDATE)) & set(self._rounds(_ENVELOPE)):
            self._note(_UPDATE.format(number), {})
        return Envelope.from_json(self._notes[name]["message"])

    def ballot(
        self, draw: Callable[[], Update] | None, credentials: Credentials
    ) -> Ballot | None:
        """Return the site's ballot. If it has none, charge and record any `draw()`."""
        round_, heard = self._federation.ballot_round, self.broadcasts().get(0)
        if note := self._notes.get(name := _UPDATE.format(0)):
            own = Ballot.from_json(note["message"])
            return round_.ballot_in(heard, self._site) or own
        with self._outbox(credentials) as (outbox, db):
            ballot = outbox.vote(db, heard, draw) if draw else outbox.ballot(db, heard)
        if ballot is not None:
            self._record(name, ballot)
        return ballot

    @contextmanager
    def _outbox(self, credentials: Credentials) -> Iterator[tuple[Outbox, Database]]:
        """A study has no transactions, so the outbox works on a scratch store."""
        store, (key, given, has_board) = Store(None, LAYOUT), credentials
        ledger = self._ledger(given)
        with store.opening() as db:
            set_facts(db, id=self.id)
            yield (
                Outbox(store, self._federation, self._site, key, ledger, has_board),
                db,
            )

    def _ledger(self, given: Ledger | None) -> Ledger | None:
        """Return the linked ledger, or for a stored study the user's default one."""
        study, known = f"study {self._study.study_name!r}", self._notes.get(_LEDGER)
        ledger, link = resolve_ledger(study, known, given)
        if link is not None and link != known:
            self._note(_LEDGER, link)
        if ledger is None and not isinstance(self._storage, InMemoryStorage):
            return Ledger.default(self._site)
        return ledger

    def _rounds(self, key: str) -> list[int]:
        numbers = range(len(self._federation.rounds))
        return [number for number in numbers if self._notes.get(key.format(number))]

    def _record(self, key: str, message: Update | Envelope, **more: Any) -> None:
        if key not in self._notes:
            self._note(key, {"message": message.to_json(), **more, "time": now()})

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
        keys = map(_BROADCAST.format, self._rounds(_BROADCAST))
        return [self._notes[key]["message"] for key in keys]

    def _check_room(self) -> None:
        backend = getattr(self._storage, "_backend", self._storage)
        engine = getattr(backend, "engine", None)
        if engine is None or engine.name not in ("mysql", "mariadb"):
            return
        rounds, secure = self._federation.rounds, self._federation.secure
        vectors, length = rounds[0].shape if rounds else (0, 0)
        # In base64, each holder's answer takes 11 characters a number, and its header.
        answers = len(secure.holders) * (11 * length + 400) if secure else 0
        size = BYTES_PER_NUMBER * vectors * length + answers + 400
        if self._federation.has_ballots:
            signature = 88 if self._federation.keys else 0
            size += sum(len(ascii(s)) + signature + 50 for s in self._federation.sites)
        if size > _MYSQL_BYTES:
            raise StorageError(
                f"this federation's broadcasts take up to {size:,} bytes, and MySQL "
                f"keeps only {_MYSQL_BYTES:,} in a study's attribute. Use another "
                "storage"
            )

    def _pin(self, study: str, site: str) -> None:
        own = self._federation.fingerprint
        if _PIN not in self._notes:
            header = {"format": _FORMAT, "version": _VERSION}
            self._note(
                _PIN,
                header
                | {"fingerprint": own, "site": site, "id": secrets.token_hex(16)},
            )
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
