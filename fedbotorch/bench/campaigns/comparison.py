"""Runs a campaign's tuners over seeds, and compares their curves."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.bench.campaigns.data import Campaign
from fedbotorch.bench.campaigns.trainer import EPOCHS, Trainer
from fedbotorch.bench.campaigns.tuners import Tune
from fedbotorch.estimate import Estimate
from fedbotorch.planning.runs import over_seeds
from fedbotorch.simulation.run import Progress

_RESAMPLES = 1000


class Losses(NamedTuple):
    """The mean loss of the sites' chosen models after each epoch, `seeds x epochs`."""

    valid: Tensor
    test: Tensor


class Reach(NamedTuple):
    """When a tuner's mean validation loss reaches a peer's final one.

    Attributes:
        epochs: The epochs that it needs, or infinity if it never does.
        low, high: The middle 68% of those, over resamples of the seeds.
        test: Its held-out loss then, or at its end, less the peer's final one.
    """

    epochs: float
    low: float
    high: float
    test: Estimate


def compare(
    campaign: Campaign,
    tuners: Mapping[str, Tune],
    trials: int,
    seeds: int,
    workers: int,
    progress: Progress | None,
) -> dict[str, Losses]:
    jobs = [(partial(run, campaign, tune, trials), seeds) for tune in tuners.values()]
    results = over_seeds(jobs, workers, progress)
    return {
        name: Losses(*torch.tensor(curves, dtype=torch.float64).unbind(1))
        for name, curves in zip(tuners, results, strict=True)
    }


def run(campaign: Campaign, tune: Tune, trials: int, seed: int) -> list[list[float]]:
    """Return the two curves of one seed, as means over the sites."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        tune(trainer := Trainer(campaign, seed), trials)
    return trainer.curves(trials * EPOCHS).mean(1).tolist()


def reach(own: Losses, peer: Losses) -> Reach:
    lead = peer.valid[:, -1:] - own.valid
    seeds, last = lead.shape
    drawn = (seeds * keyed.uniform(("resamples",), _RESAMPLES, seeds)).long()
    resampled = _first_lead(lead[drawn].mean(1)).sort().values
    low, high = (resampled[int(share * _RESAMPLES)].item() for share in (0.16, 0.84))
    epochs = _first_lead(lead.mean(0)).item()
    test = own.test[:, int(min(epochs, last)) - 1] - peer.test[:, -1]
    return Reach(epochs, low, high, Estimate.of(test))


def _first_lead(lead: Tensor) -> Tensor:
    # A validation curve never rises, so the epochs without a lead all come first.
    behind = (lead < 0).sum(-1).double()
    return (behind + 1).where(behind < lead.shape[-1], math.inf)
