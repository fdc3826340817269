"""Optuna's interface to a site."""

from collections.abc import Sequence
from typing import Any

import torch
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import intersection_search_space
from optuna.trial import FrozenTrial, TrialState

from fedbotorch import checks as check
from fedbotorch import keyed
from fedbotorch.devices import on_cpu
from fedbotorch.federation import Federation
from fedbotorch.integrations.optuna.site import StudySite, logger
from fedbotorch.messages import Broadcast, Envelope, Update
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure.keys import Key
from fedbotorch.tuner.outbox import check_sealing, require_key


@on_cpu
class FederatedSampler(BaseSampler):
    """Makes an Optuna study one site of a federation. It never waits for the server.

    All its state is in the study, so a new sampler resumes a stored one. Its first use
    pins the study to this federation and site. The study's directions hold, whatever
    the federation's, and `n_trials` is the budget.

    Args:
        site: Its name on the roster.
        independent_sampler: Chooses the parameters that are not in the federation's
            space. By default they are drawn at random.
        prior: An earlier campaign's `federation.prior(broadcasts)`, as for `Tuner`.
        key: Its secret key, which a secure sum requires.
        ledger: Its own, in a secure sum. The study remembers it.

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
        independent_sampler: BaseSampler | None = None,
        prior: torch.nn.Module | None = None,
        key: Key | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        self._site = StudySite(federation, site, prior)
        check_sealing(federation, site, key, ledger)
        require_key(federation, site, key)
        self._key, self._ledger = key, ledger
        self._federation, self._name = federation, site
        if independent_sampler is not None:
            check.instance("independent_sampler", independent_sampler, BaseSampler)
        self._independent = independent_sampler
        self._warned: set[str] = set()

    def update(self, study: Study, round_: int) -> Update | Envelope:
        """This round's summary of all the trials finished so far, for the server.

        The study records it, so asking again gives the same update. In a secure sum
        it is a sealed `Envelope`.
        """
        storage = self._site.storage(check.instance("study", study, Study))
        with self._site.lock:
            self._site.report_left_out(storage, again=True)
            (update,) = self._site.updates(storage, round_)
            if self._federation.secure is None:
                return update
            return storage.envelope(update, self._key, self._ledger)

    def receive(self, study: Study, broadcast: Broadcast) -> None:
        """Store a broadcast in the study. They may come late, in any order, twice."""
        broadcast = self._federation.checked(broadcast)
        storage = self._site.storage(check.instance("study", study, Study))
        with self._site.lock:
            self._site.receive(storage, broadcast)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        # The objective's own distributions, since Optuna refuses any that differ.
        # The federation's other parameters get their values in `sample_independent`.
        used = intersection_search_space(self._site.storage(study).trials())
        shared = self._federation.space.parameters
        return {name: used[name] for name in shared if name in used}

    def sample_relative(
        self,
        study: Study,
        trial: FrozenTrial,
        search_space: dict[str, BaseDistribution],
    ) -> dict[str, Any]:
        if search_space.keys().isdisjoint(self._federation.space.parameters):
            return {}
        return self._site.params(study, trial, search_space)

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
            self._name,
            trial.number,
            param_name,
        )
        sampler = self._independent or RandomSampler(int(keyed.uniform(key) * 2**32))
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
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
