"""Trials in, suggestions and updates out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.federation import Federation
from fedbotorch.messages import Broadcast, Update
from fedbotorch.methods.sites import Sites
from fedbotorch.methods.steps import current_model, next_points
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.site.diagnostics import FEWEST_TRIALS, importance, of_sharing
from fedbotorch.site.history import History, Point, observations
from fedbotorch.site.stopping import course, promoted, screening
from fedbotorch.site.storage import Storage
from fedbotorch.space.search_space import Params
from fedbotorch.space.subspace import Subspace
from fedbotorch.trial import Course

START, ENQUEUED, PROMOTED = "start", "enqueued", "promoted"


class Suggestion(NamedTuple):
    """A setting to try.

    Attributes:
        x: The exact point that was chosen. Encoding `params` differs by rounding.
        source: What chose it, for `Trial.metadata`.
    """

    x: Point
    params: Params
    source: str


class Site:
    """What a site does, for `Tuner`, the Optuna sampler and the simulator alike.

    It has no state. Each call works on the batch of sites in `storage`.

    Args:
        prior: An earlier campaign's.
    """

    def __init__(
        self, federation: Federation, prior: torch.nn.Module | None = None
    ) -> None:
        self.federation = check.instance("federation", federation, Federation)
        if prior is not None:
            _check_prior(prior, federation.space.dim)
        self.prior = prior

    def suggest(
        self,
        storage: Storage,
        wish: Subspace | None = None,
        within: Subspace | None = None,
    ) -> list[Suggestion]:
        """Each site's next trial. The host records it.

        Args:
            wish: An enqueued setting. It waits while a start is still to be tried.
            within: What the objective can take. A start outside it is passed over.
        """
        sites = self._batch(storage)
        starts = _untried(self.federation.plan.starts, sites.taken[0])
        if within is not None:
            starts = filter(None, (each.inside(within) for each in starts))
        start = next(starts, None)
        if part := start or wish or within:
            sites = replace(sites, region=part.domain)
        X, sources = next_points(self.federation.method, sites, _heard(storage))
        if start or wish:
            sources = [START if start else ENQUEUED] * len(sites)
        elif self.federation.steps and sites.finished >= self.federation.initial:
            for row, history in enumerate(storage.histories()):
                if (x := self._promoted(history, sites.Y[row])) is not None:
                    X[row], sources[row] = X.new_tensor(x), PROMOTED
        settings = (part or self.federation.space).decode(X)
        return list(map(Suggestion, X.tolist(), settings, sources))

    def course(self, history: History, source: str, left: int) -> Course:
        """How a site's next trial is judged, with `left` steps in its budget."""
        goal = self.federation.plan.goal
        if source in (START, PROMOTED):
            return Course(goal)
        if source == "initial":
            return screening(goal, left)
        return course(goal, history, left)

    def updates(self, storage: Storage, round_: int) -> Sequence[Update]:
        """Each site's summary of its finished trials. A round's first one is final."""
        planned = self.federation.plan.round(round_)
        self.federation.keep_method()
        if not (updates := storage.updates(planned.number)):
            sites = self._batch(storage).without_pending()
            storage.add_updates(updates := planned.updates(sites), sites.finished)
        return updates

    def receive(self, storage: Storage, broadcast: Broadcast) -> None:
        """Broadcasts may come late, in any order, and twice."""
        broadcast = self.federation.checked(broadcast)
        if (held := storage.broadcasts().get(broadcast.round)) is None:
            if self.federation.plan.round(broadcast.round).can_be_honest(broadcast):
                storage.add_broadcast(broadcast)
        elif not held.vectors.equal(broadcast.vectors.cpu()):
            raise FormatError(
                f"this site holds a different broadcast for round {held.round}. A "
                "server that released a round twice has spent its privacy twice"
            )

    def model(self, storage: Storage) -> SharedPriorGP:
        """The model of one site's finished trials."""
        method = self.federation.method
        return current_model(method, self._batch(storage), _heard(storage))

    def diagnostics(self, storage: Storage) -> dict[str, Any]:
        """Of one site: all of `Tuner.diagnostics` but the updates that are due."""
        federation, (history,) = self.federation, storage.histories()
        model = self.model(storage) if len(history) >= FEWEST_TRIALS else None
        rungs = federation.plan.goal.rungs
        return {
            **of_sharing(federation, _heard(storage), model),
            "importance": {} if model is None else importance(model, federation.space),
            "early_scores": {step: history.reliability(step) for step in rungs},
        }

    def _promoted(self, history: History, standings: Tensor) -> Point | None:
        return promoted(history, standings.nan_to_num(-math.inf).tolist())

    def _batch(self, storage: Storage) -> Sites:
        histories = storage.histories()
        return self.federation.plan.batch(
            [each.name for each in histories],
            observations(histories, self.federation.space.dim),
            [each.cache for each in histories],
            self.prior,
        )


def _untried(starts: Sequence[Subspace], taken: Tensor) -> Iterator[Subspace]:
    """The starts that have no trial of their own among `n x d`."""
    free = torch.ones(len(taken), dtype=torch.bool)
    for start in starts:
        if len(matches := (start.domain.holds(taken) & free).nonzero()):
            free[matches[0]] = False
        else:
            yield start


def _heard(storage: Storage) -> list[Broadcast]:
    held = storage.broadcasts()
    return [held[round_] for round_ in sorted(held)]


def _check_prior(prior: torch.nn.Module, dim: int) -> None:
    check.instance("prior", prior, torch.nn.Module)
    probe = torch.full((2, dim), 0.5, dtype=torch.float64)
    try:
        check.tensor("prior(X), for 2 points,", prior(probe), (2,))
    except (ArgumentError, RuntimeError) as error:
        raise ArgumentError(f"prior does not fit this space: {error}") from error
