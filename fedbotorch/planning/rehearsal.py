"""Simulates a user's federation on made-up sites, and compares it with tuning alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import fedbotorch as fb
from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.estimate import Estimate
from fedbotorch.planning import runs
from fedbotorch.planning.made_up import MadeUpSites
from fedbotorch.secure.terms import stand_in
from fedbotorch.simulation.run import Progress

# The correlation between two sites' scores in each scenario.
RELATIONS = {"close": 0.85, "loose": 0.5, "unrelated": 0.0}
_MAX_TRAININGS = 50_000


def check_rehearsable(federation: fb.Federation) -> None:
    if not federation.schedule:
        raise ArgumentError("this federation has no rounds, so it shares nothing")
    total = len(federation.sites) * federation.trials
    check.integer("sites times trials, in a rehearsal,", total, high=_MAX_TRAININGS)


def rehearse(
    federation: fb.Federation,
    seeds: int,
    *,
    workers: int = 1,
    bars: Callable[[str], Progress | None] = lambda relation: None,
) -> dict[str, Estimate]:
    """Return the share of regret that sharing saves, for each of `RELATIONS`.

    The sites have one objective and no limits, whatever the federation has.
    """
    kept = ("space", "trials", "steps", "start", "method", "privacy")
    common = {name: getattr(federation, name) for name in kept}
    common["sites"] = size = len(federation.sites)
    alone = common | {"method": "alone", "privacy": None}
    sharing = common | {"initial": federation.initial, "schedule": federation.schedule}
    sharing["secure"] = federation.secure and stand_in(size, federation.secure)
    gains = {}
    for relation, correlation in RELATIONS.items():
        jobs = [(partial(_score, o, correlation), seeds) for o in (alone, sharing)]
        scores = runs.over_seeds(jobs, workers, bars(relation))
        before, after = torch.tensor(scores, dtype=torch.float64)
        gains[relation] = Estimate.of((before - after) / before.mean())
    return gains


def _score(options: dict[str, Any], correlation: float, seed: int) -> float:
    """Return one simulation's mean regret, without its first trials."""
    federation = runs.quiet_federation(seed=seed, **options)
    sites = MadeUpSites(federation.space, len(federation.sites), correlation, seed)
    steps = federation.steps
    objective = partial(sites.curve, steps) if steps else sites.loss
    regrets = runs.regret_by_cost(fb.simulate(federation, objective, seed=seed))
    unscored = runs.UNSCORED_COST if steps else runs.UNSCORED
    scored = regrets[unscored:] or regrets[-1:]
    return sum(scored) / len(scored)
