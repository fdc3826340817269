"""A user's federation on made-up sites, against tuning alone."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedbotorch import checks as check
from fedbotorch.bench import stopping
from fedbotorch.bench.comparison import UNSCORED, Estimate, Problem, Run, compare
from fedbotorch.bench.problems.made_up import MadeUpSites
from fedbotorch.errors import ArgumentError, PrivacyWarning
from fedbotorch.federation import Federation
from fedbotorch.secure.terms import stand_in
from fedbotorch.simulation import simulate
from fedbotorch.simulation.run import Progress

# The correlation between two sites' scores.
RELATIONS = {"close": 0.85, "loose": 0.5, "unrelated": 0.0}
# Over all the sites of one run.
_MAX_TRAININGS = 50_000


def check_rehearsable(federation: Federation) -> None:
    if not federation.schedule:
        raise ArgumentError("this federation has no rounds, so it shares nothing")
    total = len(federation.sites) * federation.trials
    check.integer("sites times trials, in a rehearsal,", total, high=_MAX_TRAININGS)


def rehearse(
    federation: Federation,
    seeds: int,
    *,
    workers: int = 1,
    bars: Callable[[str], Progress | None] = lambda relation: None,
) -> dict[str, Estimate]:
    """For each of `RELATIONS`, the share of regret that sharing saves.

    The sites have one objective and no limits, whatever the federation's are.
    """
    common = _terms(federation, "steps", "start") | {"method": "alone", "privacy": None}
    sharing = common | _terms(federation, "method", "privacy", "initial", "schedule")
    sharing["secure"] = federation.secure and stand_in(
        len(federation.sites), federation.secure
    )
    arms = [(_Arm("alone", common), seeds), (_Arm("federated", sharing), seeds)]
    gains = {}
    for relation, correlation in RELATIONS.items():
        problem = partial(_problem, federation, correlation)
        alone, federated = compare(
            problem, arms, workers=workers, progress=bars(relation)
        )
        change = federated.change_from(alone, first=min(1, federation.trials - 1))
        gains[relation] = Estimate(-change.mean, change.error)
    return gains


def _terms(federation: Federation, *names: str) -> dict[str, Any]:
    return {name: getattr(federation, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class _Rehearsed(Problem):
    skipped: int

    @property
    def unscored(self) -> int:
        return max(1, min(self.skipped, self.trials - 1))


def _problem(federation: Federation, correlation: float, seed: int) -> Problem:
    size, steps = len(federation.sites), federation.steps
    sites = MadeUpSites(federation.space, size, correlation, seed)
    return _Rehearsed(
        space=federation.space,
        objective=partial(sites.curve, steps) if steps else sites.loss,
        sites=size,
        trials=federation.trials,
        skipped=stopping.UNSCORED if steps else UNSCORED,
    )


@dataclass(frozen=True)
class _Arm:
    label: str
    terms: Mapping[str, Any]

    def run(self, problem: Problem, seed: int) -> Run:
        with warnings.catch_warnings():
            # The user's own federation has given it once.
            warnings.simplefilter("ignore", PrivacyWarning)
            federation = Federation(
                problem.space, problem.sites, problem.trials, seed=seed, **self.terms
            )
        return stopping.by_cost(simulate(federation, problem.objective, seed=seed))
