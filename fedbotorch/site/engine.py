"""Turns sites' histories into suggestions and updates, through the three seams."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from botorch.models.model import Model
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.devices import checked_device
from fedbotorch.errors import ArgumentError, FedBoTorchError
from fedbotorch.estimate import Estimate
from fedbotorch.federation import Federation
from fedbotorch.formats.tensors import unpack
from fedbotorch.messages import Broadcast, Update
from fedbotorch.models.means import BlendedPrior
from fedbotorch.models.merit import merit
from fedbotorch.optimizers import Optimizer, SiteBatch
from fedbotorch.optimizers.design import random_point
from fedbotorch.optimizers.divergence import with_divergences_failed
from fedbotorch.schedulers import Scheduler, SuccessiveHalving
from fedbotorch.schedulers.base import ordered_rungs
from fedbotorch.sharing import Method
from fedbotorch.site import diagnostics, estimates
from fedbotorch.space.subspace import Subspace
from fedbotorch.trials import History, TrialRecord

Broadcasts = Mapping[int, Broadcast]
"""The checked broadcasts that a site holds, by round. Some may be missing."""

# Whatever mode the caller is in, an optimizer may fit a model, and cache tensors.
_with_autograd = torch.inference_mode(False)


class SiteEngine:
    """Does a site's work for `Tuner`, the Optuna sampler and the simulator alike.

    It has no state. A call takes a batch of histories, which must have equally many
    finished trials and equally many pending ones. The arguments are those of `Tuner`.
    """

    def __init__(
        self,
        federation: Federation,
        prior: torch.nn.Module | None = None,
        optimizer: Optimizer | None = None,
        scheduler: Scheduler | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.federation = check.instance("federation", federation, Federation)
        self.device = checked_device(device)
        if prior is not None:
            _check_prior(prior, federation, self.device)
        self.prior = prior
        optimizer = federation.method.optimizer if optimizer is None else optimizer
        self.optimizer = check.instance("optimizer", optimizer, Optimizer)
        scheduler = SuccessiveHalving() if scheduler is None else scheduler
        self.scheduler = check.instance("scheduler", scheduler, Scheduler)
        self.rungs = ordered_rungs(self.scheduler, federation.objective.full_cost)

    @_with_autograd
    def suggest(
        self,
        histories: Sequence[History],
        broadcasts: Broadcasts,
        *,
        enqueued: Subspace | None = None,
        within: Subspace | None = None,
        may_promote: bool = True,
        resume: bool = False,
    ) -> list[TrialRecord]:
        """Return each site's next trial, for the caller to record.

        Args:
            enqueued: A setting to try. It waits while a start is still untried.
            within: What the objective can take. A start outside it is passed over.
            may_promote: Whether the scheduler may have a stopped setting run again.
            resume: Whether the trials can go on from checkpoints. A paused setting
                then never runs again.
        """
        federation, sites = self.federation, self._batch(histories)
        starts = _untried(federation.starts, sites.taken[0])
        if within is not None:
            starts = filter(None, (each.inside(within) for each in starts))
        start = next(starts, None)
        if subspace := start or enqueued or within:
            sites = replace(sites, region=subspace.domain)
        X, sources = self._next_points(sites, broadcasts)
        if start or enqueued:
            sources = ["start" if start else "enqueued"] * len(sites)
        elif may_promote and federation.steps and self._is_past_initial(sites):
            for row, history in enumerate(histories):
                trial = self.scheduler.promote(history, _scores(sites, row))
                if trial is None:
                    continue
                if trial not in history.stopped:
                    check.refuse("what promote returns", "a stopped trial's id", trial)
                is_paused = resume and history.measurements[trial].is_paused
                if not is_paused and trial not in history.running:
                    X[row] = X.new_tensor(history.stopped[trial])
                    sources[row] = "promoted"
        settings = (subspace or federation.space).decode(X)
        notes = ({"source": source} for source in sources)
        objective, step = federation.objective, sites.step
        return [
            TrialRecord(objective, step, *own, resumable=resume)
            for own in zip(X.tolist(), settings, notes, strict=True)
        ]

    def resumptions(self, histories: Sequence[History]) -> list[int | None]:
        """Return for each site the id of a paused trial to go on next, or None."""
        chosen: list[int | None] = [None] * len(histories)
        if self.federation.method.is_starting(sites := self._batch(histories)):
            return chosen
        steps = self.federation.objective.full_cost
        for row, history in enumerate(histories):
            if paused := history.paused:
                chosen[row] = self.scheduler.resume(history, _scores(sites, row), steps)
                if chosen[row] not in (None, *paused):
                    wanted = "a paused trial's id"
                    check.refuse("what resume returns", wanted, chosen[row])
        return chosen

    def updates(self, histories: Sequence[History], round_: int) -> list[Update]:
        """Return each site's summary of its finished trials."""
        return self.federation.round(round_).updates(self.finished(histories))

    def finished(self, histories: Sequence[History]) -> SiteBatch:
        """Return the sites as a batch, without their pending trials."""
        return replace(self._batch(histories), pending=None)

    def is_starting(self, history: History) -> bool:
        """Tell whether a site has initial trials still to start."""
        return self.federation.method.is_starting(self._batch([history]))

    def can_vote(self, history: History) -> bool:
        """Tell whether a site has finished a trial on each of its public settings."""
        method = self.federation.ballot_round.method
        return bool(method.has_scores(self.finished([history])))

    @_with_autograd
    def model(self, history: History, broadcasts: Broadcasts) -> Model:
        """Return the optimizer's model of one site's finished trials."""
        if not history:
            raise FedBoTorchError("there is no model until a trial has finished")
        return self.optimizer.site_model(self._site(history, broadcasts))

    @_with_autograd
    def estimates(
        self,
        history: History,
        broadcasts: Broadcasts,
        params: Mapping[str, Any],
        signs: Iterable[float],
    ) -> list[Estimate]:
        """Return an estimate of each objective at a setting.

        Args:
            signs: For each objective, the factor that made higher better.
        """
        space = self.federation.space
        x = space.encode([space.checked("params", params)])[0]
        if not any(each.final for each in history.measurements.values()):
            raise FedBoTorchError("there is no estimate until a trial is complete")
        site = self._site(history, broadcasts)
        found = zip(estimates.of_each_objective(site, x), signs, strict=True)
        return [Estimate(sign * each.mean, each.error) for each, sign in found]

    @_with_autograd
    def diagnostics(self, history: History, broadcasts: Broadcasts) -> dict[str, Any]:
        """Return all of `Tuner.diagnostics` but the updates that are due."""
        federation, model, prior = self.federation, None, None
        if len(history) >= diagnostics.MIN_TRIALS:
            site = self._site(history, broadcasts)
            model = federation.method.optimizer.surrogate(site).first()
        if broadcasts and federation.method.defines("prior"):
            prior = federation.prior(list(broadcasts.values()))
        return diagnostics.of_site(prior, model, federation.space) | {
            "early_scores": {step: history.correlation(step) for step in self.rungs}
        }

    def _is_past_initial(self, sites: SiteBatch) -> bool:
        has_enough = sites.finished >= self.federation.initial
        return has_enough and not self.federation.method.is_starting(sites)

    def _next_points(
        self, sites: SiteBatch, broadcasts: Broadcasts
    ) -> tuple[Tensor, list[str]]:
        """Return each site's next valid point, `b x d`, and what chose it."""
        method, initial = self.federation.method, self.federation.initial
        chooser: object = method
        if method.is_starting(sites):
            X, sources = method.start(sites), ["initial"] * len(sites)
        elif sites.finished < min(initial, 2):
            X, sources = random_point(sites), ["random"] * len(sites)
        elif isinstance(method, Method):
            heard = [broadcasts[round_] for round_ in sorted(broadcasts)]
            moved = self._with_prior(sites, broadcasts).to(self.device)
            X, sources = method.suggest(moved, heard), method.sources(moved, heard)
        else:
            moved = self._with_prior(sites, broadcasts).to(self.device)
            X = (chooser := self.optimizer).suggest(moved)
            sources = [self.optimizer.source] * len(sites)
        name = f"{type(chooser).__name__}'s suggestions"
        X = check.tensor(name, X, (len(sites), sites.domain.dim))
        # The model must learn of the point that is really tried.
        return sites.domain.closest(X.detach().cpu()), sources

    def _with_prior(self, sites: SiteBatch, broadcasts: Broadcasts) -> SiteBatch:
        """Give the sites the broadcasts' prior, blended with any earlier campaign's."""
        # Updates do not pass here, since what a message means is fixed.
        sites = with_divergences_failed(sites)
        method, rounds = self.federation.method, tuple(sorted(broadcasts))
        if not rounds or not method.defines("prior"):
            return sites
        heard = [broadcasts[each] for each in rounds]
        prior = method.prior(sites.campaign, heard)
        prior = prior if self.prior is None else BlendedPrior(self.prior, prior)
        # A broadcast is final, except that more sites may vote.
        version = rounds, len(heard[0].voters)
        return replace(sites, prior=prior, prior_version=version)

    def _site(self, history: History, broadcasts: Broadcasts) -> SiteBatch:
        return self._with_prior(self.finished([history]), broadcasts)

    def _batch(self, histories: Sequence[History]) -> SiteBatch:
        size, first, dim = len(histories), histories[0], self.federation.space.dim
        finished = b"".join(each.finished_rows() for each in histories)
        pending = b"".join(each.pending_rows() for each in histories)
        widths = [dim, first.objectives, first.margins, 1, 1]
        columns = unpack(finished, size, len(first), sum(widths)).split(widths, -1)
        X, scores, margins, noise_var, sem = (each.contiguous() for each in columns)
        is_plain = first.objectives + first.margins == 1 or not len(first)
        return self.federation.batch(
            [each.name for each in histories],
            X=X,
            Y=scores[..., 0] if is_plain else merit(scores, margins),
            pending=unpack(pending, size, -1, dim) if pending else None,
            noise_var=noise_var[..., 0] if noise_var.any() else None,
            sem=sem[..., 0] if sem.any() else None,
            objectives=None if is_plain else scores,
            margins=None if is_plain else margins,
            caches=[each.cache for each in histories],
            prior=self.prior,
            optimizer=self.optimizer,
        )


def _scores(sites: SiteBatch, row: int) -> list[float]:
    return sites.Y[row].nan_to_num(-math.inf).tolist()


def _untried(starts: Sequence[Subspace], taken: Tensor) -> Iterator[Subspace]:
    """Yield the starts that have no trial of their own among the `n x d` points."""
    free = torch.ones(len(taken), dtype=torch.bool)
    for start in starts:
        if len(matches := (start.domain.holds(taken) & free).nonzero()):
            free[matches[0]] = False
        else:
            yield start


def _check_prior(
    prior: torch.nn.Module, federation: Federation, device: torch.device
) -> None:
    check.instance("prior", prior, torch.nn.Module)
    probe = torch.full((2, federation.space.dim), 0.5, dtype=torch.float64)
    problem = "does not fit this space"
    try:
        check.tensor("prior(X), for 2 points,", prior(probe), (2,))
        if device.type != "cpu":
            problem = f"must take points on '{device}' as well as on the CPU"
            prior(probe.to(device))
    except (ArgumentError, RuntimeError) as error:
        raise ArgumentError(f"prior {problem}: {error}") from error
