"""Trials in, suggestions and updates out."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FormatError
from fedbotorch.federation import Federation
from fedbotorch.messages import Broadcast, Update
from fedbotorch.methods.sites import Sites
from fedbotorch.methods.steps import current_model, next_points
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.site.history import Point, observations
from fedbotorch.site.storage import Storage
from fedbotorch.space.search_space import Params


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

    def suggest(self, storage: Storage) -> list[Suggestion]:
        """Each site's next trial. The host records it."""
        method, space = self.federation.method, self.federation.space
        X, sources = next_points(method, self._batch(storage), _heard(storage))
        return list(map(Suggestion, X.tolist(), space.decode(X), sources))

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

    def _batch(self, storage: Storage) -> Sites:
        histories = storage.histories()
        return self.federation.plan.batch(
            [each.name for each in histories],
            observations(histories, self.federation.space.dim),
            [each.cache for each in histories],
            self.prior,
        )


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
