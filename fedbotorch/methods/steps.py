"""The calls of a method. It may be a user's own, so what it returns is checked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import FedBoTorchError
from fedbotorch.messages import Broadcast
from fedbotorch.methods.base import Method
from fedbotorch.methods.design import random_point
from fedbotorch.methods.sites import Sites
from fedbotorch.models.gp import SharedPriorGP


@contextmanager
def _own_autograd_mode() -> Iterator[None]:
    """No graph is recorded, and what is cached stays usable in any mode."""
    with torch.inference_mode(False), torch.no_grad():
        yield


@_own_autograd_mode()
def next_points(
    method: Method, sites: Sites, broadcasts: Sequence[Broadcast]
) -> tuple[Tensor, list[str]]:
    """Each site's next valid point, `b x d`, and what chose it.

    Args:
        broadcasts: In the order of their rounds. Some may be missing.
    """
    domain, initial = sites.domain, sites.campaign.initial
    if sites.step < initial:
        X, sources = method.start(sites), ["initial"] * len(sites)
    elif sites.finished < min(initial, 2):
        X, sources = random_point(sites), ["random"] * len(sites)
    else:
        X = method.suggest(sites, broadcasts)
        sources = method.trial_sources(sites, broadcasts)
    X = check.tensor("the method's suggestions", X, (len(sites), domain.dim))
    # The model must learn of the point that is really tried.
    return domain.closest(X), sources


@_own_autograd_mode()
def summaries(method: Method, sites: Sites, round_: int) -> Tensor:
    """Each site's update, `b x M` in float64. With no finished trial it is zero."""
    wanted = (len(sites), method.broadcast_shape(sites.campaign.domain)[1])
    if sites.finished == 0:
        return torch.zeros(wanted, dtype=torch.float64)
    vectors = method.summarise(sites, round_)
    if vectors.shape != wanted:
        check.refuse("the shape of the method's updates", str(wanted), vectors.shape)
    return vectors.double()


@_own_autograd_mode()
def current_model(
    method: Method, sites: Sites, broadcasts: Sequence[Broadcast]
) -> SharedPriorGP:
    """The model of one site's finished trials, with no batch dimension."""
    if sites.finished == 0:
        raise FedBoTorchError("there is no model until a trial has finished")
    return method.site_model(sites.without_pending(), broadcasts).first()
