"""Optuna's interface to a site."""

import logging
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import intersection_search_space
from optuna.trial import FrozenTrial, TrialState

from fedbotorch import checks as check
from fedbotorch import keyed, pickles
from fedbotorch.board import Board, BoardSync, SyncStatus
from fedbotorch.board.board import as_board
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError
from fedbotorch.estimate import Estimate
from fedbotorch.federation import Federation
from fedbotorch.formats.export import counted
from fedbotorch.formats.store import PathLike
from fedbotorch.integrations.optuna import ranges
from fedbotorch.integrations.optuna.history import best_by_mean, signs_of
from fedbotorch.integrations.optuna.storage import Credentials, StudyStorage
from fedbotorch.messages import Ballot, Broadcast, Envelope, Update
from fedbotorch.optimizers import Optimizer
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure.keys import Key
from fedbotorch.site import SiteEngine
from fedbotorch.site.outbox import check_credentials
from fedbotorch.space.subspace import Subspace

logger = logging.getLogger("fedbotorch.optuna")


@on_cpu
class FederatedSampler(BaseSampler):
    """Makes an Optuna study one site of a federation. It never waits for another site.

    All its state is in the study, so a new sampler resumes a stored one. Its first use
    pins the study to this federation and site. The study's directions hold, whatever
    the federation's, and `n_trials` is the budget. It begins with the federation's
    `start`, and may have up to 2,000 trials in the federation's space.

    The objective need not ask for exactly the federation's space:

    - If it skips a parameter, the trial counts at the value that the sampler would have
      given. Declare the condition with `when=`, and the models ignore it instead.
    - If it asks for a narrower range or fewer options, the sampler searches within
      them. Where that rules out a public setting, the site votes on its model's
      estimates.
    - If it asks for a range outside the federation's, that value is sampled
      independently, with one warning.
    - If `enqueue_trial` or `PartialFixedSampler` fixes some values, the sampler chooses
      the rest to suit them.

    The model uses the study's trials as follows:

    - A pruned trial counts with its last report, plus what complete trials gained after
      that step. If none of them reported that step, it ranks below them all.
    - A trial that failed, was interrupted, is infinite, or was pruned with no report
      counts as a failure.
    - A running trial keeps other workers from its setting while an untried one remains.
      Updates leave it out.
    - A trial that was added, enqueued or chosen by another sampler counts like any
      other, and replaces an initial trial that is not on a ballot. Parameters that it
      never asked for count as inactive.
    - A trial outside the federation's space is left out, and the log says why.

    The sampler writes these keys of `study.user_attrs`, where `R` is a round:

    - `fedbotorch:site` has the site, the federation's fingerprint, a format version,
      and the study's id in the ledger.
    - `fedbotorch:update:R` has the ballot as its `message`, and the `time`. With a
      trusted server it has the plain update, and the number of `trials` behind it.
    - `fedbotorch:envelope:R` has the sealed `message` in a secure sum, where the plain
      update is not kept.
    - `fedbotorch:broadcast:R` has the `message` received, or all the ballots so far,
      and the `time`. MySQL keeps only 65 kB in an attribute, so a federation with
      larger broadcasts is refused there at the start.
    - `fedbotorch:ledger` says where the site's ledger is, if you gave one.

    Args:
        site: Its name on the roster.
        board: The sites' board, as for `Tuner`. It is used before each trial.
        independent_sampler: Chooses the parameters that are not in the federation's
            space. By default they are drawn at random.
        optimizer: Chooses the federation's parameters, as for `Tuner`.
        prior: An earlier campaign's `federation.prior(broadcasts)`, as for `Tuner`.
        key: Its secret key, if the federation lists keys.
        ledger: The site's own ledger, which the study remembers. Without one, a
            stored study or a sampler with a board charges `Ledger.default(site)`.

    Examples:
        >>> import optuna
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, ["oslo"], trials=10, privacy=None)
        >>> sampler = fb.integrations.optuna.FederatedSampler(federation, "oslo")
        >>> study = optuna.create_study(sampler=sampler)
        >>> study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=5)
        >>> broadcast = fb.Server(federation).release(0, [sampler.update(study, 0)])
        >>> sampler.receive(study, broadcast)
        >>> "fedbotorch:broadcast:0" in study.user_attrs
        True
    """

    def __init__(
        self,
        federation: Federation,
        site: str,
        *,
        board: Board | PathLike | None = None,
        independent_sampler: BaseSampler | None = None,
        optimizer: Optimizer | None = None,
        prior: torch.nn.Module | None = None,
        key: Key | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        self._engine = SiteEngine(federation, prior, optimizer)
        self._federation, self._site = federation, federation.checked_site(site)
        check_credentials(federation, site, key, ledger, is_new=True)
        self._optimizer, self._board = optimizer, None
        self._credentials = Credentials(key, ledger, board is not None)
        if board is not None:
            self._board = as_board(board, federation)
        self._syncs: dict[str | None, BoardSync] = {}
        if independent_sampler is not None:
            check.instance("independent_sampler", independent_sampler, BaseSampler)
        self._independent = independent_sampler
        self._warned: set[str] = set()
        self._has_warned_of_left_out = False
        # Optuna calls a sampler from many threads. `_last` only saves time.
        self._lock = threading.Lock()
        self._last: StudyStorage | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.as_call(
            "integrations.optuna.FederatedSampler",
            self._federation,
            self._site,
            independent_sampler=self._independent,
            optimizer=self._optimizer,
            prior=self._engine.prior,
            key=self._credentials.key,
            ledger=self._credentials.ledger,
            board=self._board,
        )

    def update(
        self, study: Study, round_: int, *, early: bool = False
    ) -> Update | Envelope:
        """Summarise all the trials finished so far, as a round's update for the server.

        The study records it, so asking again gives the same update. With ballots it is
        the `Ballot`, and in a secure sum a sealed `Envelope`. Call it from one process,
        after each of `federation.schedule`'s numbers of trials. Like `Tuner.update`, it
        refuses a round that is closed or not yet due.

        Args:
            early: Make the update although the round's trials have not finished.
        """
        check.instance("study", study, Study)
        planned = self._federation.round(round_)
        with self._lock:
            storage = self._snapshot(study)
            self._warn_of_left_out(storage)

            def summary() -> Update:
                if not early:
                    storage.check_due(planned)
                return self._engine.updates([storage.history], planned.number)[0]

            return storage.update(planned.number, summary, self._credentials)

    def receive(self, study: Study, broadcast: Broadcast | Ballot) -> None:
        """Store a broadcast or a ballot. They may come late, in any order, or twice."""
        broadcast = self._federation.checked(broadcast)
        with self._lock:
            self._snapshot(check.instance("study", study, Study)).receive(broadcast)

    def sync(self, study: Study) -> SyncStatus:
        """Publish the ballot if it is due, and read the board, as `Tuner.sync` does.

        Call it after the last trial, in case the board was slow.
        """
        return self._sync_of(check.instance("study", study, Study)).sync()

    def best_trial(self, study: Study) -> FrozenTrial | None:
        """Return the best feasible trial, judging a setting's repeats by their mean.

        `study.best_trial` takes the luckiest run instead.
        """
        if len(check.instance("study", study, Study).directions) > 1:
            check.refuse("study", "one with one objective", study.directions)
        return best_by_mean(study.trials, study.directions, self._federation)

    def estimate(
        self, study: Study, params: Mapping[str, Any]
    ) -> Estimate | list[Estimate]:
        """Return the model's `mean` score for a setting, and its standard `error`.

        With several objectives, it returns a list of them.

        Args:
            params: Those that are not in the federation's space are ignored.
        """
        names = self._federation.space.parameters
        shared = {
            n: v
            for n, v in check.instance("params", params, Mapping).items()
            if n in names
        }
        with self._lock:
            storage = self._snapshot(check.instance("study", study, Study))
            found = self._engine.estimates(
                storage.history,
                storage.broadcasts(),
                shared,
                signs_of(study.directions),
            )
        return found if len(found) > 1 else found[0]

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        # These are the objective's own distributions, as Optuna refuses any others.
        # The federation's other parameters get their values in `sample_independent`.
        used = intersection_search_space(self._snapshot(study).trials())
        shared = self._federation.space.parameters
        return {name: used[name] for name in shared if name in used}

    def sample_relative(
        self,
        study: Study,
        trial: FrozenTrial,
        search_space: dict[str, BaseDistribution],
    ) -> dict[str, Any]:
        # The whole setting is chosen at the first call. The rest of it is chosen again
        # if the objective then asks for a range that does not hold its value.
        space = self._federation.space
        if search_space.keys().isdisjoint(space.parameters):
            return {}
        with self._lock:
            before = self._snapshot(study, but=trial)
            if proposal := before.proposal(trial):
                found = ranges.fitting(proposal["params"], search_space)
                missed = {n: d for n, d in search_space.items() if n not in found}
                if not ranges.confines(space, missed):
                    return found
            allowed = {**ranges.usual_distributions(before.trials()), **search_space}
            within = ranges.subspace_for(
                space, allowed, ranges.fixed_params(study, trial)
            )
            return ranges.fitting(
                self._propose(study, trial, before, within), search_space
            )

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if found := self.sample_relative(
            study, trial, {param_name: param_distribution}
        ):
            return found[param_name]
        self._warn_once(param_name, param_distribution)
        key = (
            self._federation.seed,
            "independent",
            self._site,
            trial.number,
            param_name,
        )
        sampler = self._independent or RandomSampler(int(keyed.uniform(key) * 2**32))
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if self._board is not None:
            self._sync_of(study).poll()
        if self._independent is not None:
            self._independent.before_trial(study, trial)

    def after_trial(
        self,
        study: Study,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
    ) -> None:
        if self._independent is not None:
            self._independent.after_trial(study, trial, state, values)

    def reseed_rng(self) -> None:
        if self._independent is not None:
            self._independent.reseed_rng()

    def _snapshot(self, study: Study, but: FrozenTrial | None = None) -> StudyStorage:
        return StudyStorage(study, self._federation, self._site, but)

    def _sync_of(self, study: Study) -> BoardSync:
        if self._board is None:
            raise ArgumentError("this sampler has no board; give it one with board=")
        with self._lock:
            if (name := self._snapshot(study).id) not in self._syncs:
                calls = partial(self.receive, study), partial(self._ballot, study)
                sync = BoardSync(self._board, self._federation, self._site, *calls)
                self._syncs[name] = sync
            return self._syncs[name]

    def _ballot(self, study: Study, may_draw: bool) -> Ballot | None:
        with self._lock:
            history = (storage := self._snapshot(study)).history
            # A study that cannot run its public settings votes on estimates.
            is_due = (
                may_draw
                and len(history) > 0
                and (self._engine.can_vote(history) or storage.is_past_initial())
            )

            def draw() -> Update:
                return self._engine.updates([history], 0)[0]

            return storage.ballot(draw if is_due else None, self._credentials)

    def _propose(
        self,
        study: Study,
        trial: FrozenTrial,
        before: StudyStorage,
        within: Subspace | None,
    ) -> dict[str, Any]:
        while True:
            before.reuse(self._last or before)
            self._last = before
            if not self._has_warned_of_left_out:
                self._warn_of_left_out(before)
            # The study's own pruner decides what runs in full.
            (suggested,) = self._engine.suggest(
                [before.history], before.broadcasts(), within=within, may_promote=False
            )
            before.propose(trial, suggested)
            # Optuna has no lock between processes. Of two that write the same point,
            # at least one sees the other's here, and chooses again.
            after = self._snapshot(study, but=trial)
            if before.history.count(suggested.x) or not after.history.count(
                suggested.x
            ):
                return suggested.params
            before = after

    def _warn_of_left_out(self, storage: StudyStorage) -> None:
        if left_out := storage.left_out:
            self._has_warned_of_left_out, first = True, min(left_out)
            logger.warning(
                f"{counted(len(left_out), 'trial')} outside the federation's space "
                f"cannot inform the model or an update. "
                f"In trial {first}, {left_out[first]}"
            )

    def _warn_once(self, name: str, distribution: BaseDistribution) -> None:
        if name in self._warned:
            return
        self._warned.add(name)
        shared = self._federation.space.parameters
        if name in shared:
            logger.warning(
                f"the objective asks for {name!r} from {distribution}, and the "
                f"federation has {shared[name]}. Where its suggestion does not fit, "
                "the value is sampled independently"
            )
        elif self._independent is None:
            logger.warning(
                f"{name!r} is drawn at random, as it is not in the federation's space"
                + (check.nearest_hint(name, shared) or "; see independent_sampler=")
            )
