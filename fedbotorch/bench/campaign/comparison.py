"""Every tuner over seeds, and the losses of the settings that it would choose."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fedbotorch.bench.campaign.training import EPOCHS, Data, Trainer
from fedbotorch.bench.campaign.tuners import TUNERS
from fedbotorch.bench.comparison import in_workers
from fedbotorch.simulation.run import Progress


class Losses(NamedTuple):
    """Means over the sites after each training's cost, `seeds x trials`."""

    valid: Tensor
    test: Tensor


def compare(
    everyone: Sequence[Data],
    names: Sequence[str],
    *,
    trials: int,
    seeds: int,
    workers: int,
    progress: Progress,
) -> dict[str, Losses]:
    jobs, runs = [(name, seed) for name in names for seed in range(seeds)], []
    for run in in_workers(partial(_run, everyone, trials), jobs, workers):
        runs.append(run)
        progress(len(runs), len(jobs))
    by_name = torch.tensor(runs, dtype=torch.float64).mean(-2).split(seeds)
    return {n: Losses(*each.unbind(-1)) for n, each in zip(names, by_name, strict=True)}


def _run(
    everyone: Sequence[Data], trials: int, job: tuple[str, int]
) -> list[list[tuple[float, float]]]:
    name, seed = job
    with torch.random.fork_rng(devices=[]):
        TUNERS[name](trainer := Trainer(everyone, seed), trials)
    costs = range(EPOCHS, trials * EPOCHS + 1, EPOCHS)
    return [[(each.valid, each.test) for each in trainer.chosen(c)] for c in costs]
