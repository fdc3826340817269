"""Runs Optuna's samplers and pruners on the benchmarks. It needs the extra `optuna`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import optuna
import torch
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.pruners import HyperbandPruner, SuccessiveHalvingPruner
from torch import Tensor

from fedbotorch import keyed
from fedbotorch.bench.comparison import Run
from fedbotorch.planning.runs import NO_RESULT
from fedbotorch.space.encoded import EncodedSpace

optuna.logging.set_verbosity(optuna.logging.ERROR)


class _OptunaSpace:
    """Converts between encoded points and Optuna's parameters, which keep choices."""

    def __init__(self, domain: EncodedSpace) -> None:
        self.distributions: dict[str, Any] = {
            f"x{number}": FloatDistribution(0, 1)
            if domain.numeric[columns.start]
            else CategoricalDistribution(range(columns.stop - columns.start))
            for number, columns in enumerate(domain.columns)
        }
        self._domain = domain
        self._columns = dict(zip(self.distributions, domain.columns, strict=True))

    def params(self, x: Tensor) -> dict[str, Any]:
        numeric = self._domain.numeric
        return {
            name: (x[columns] if numeric[columns.start] else x[columns].argmax()).item()
            for name, columns in self._columns.items()
        }

    def point(self, params: dict[str, Any]) -> Tensor:
        point = torch.zeros(self._domain.dim, dtype=torch.float64)
        for name, columns in self._columns.items():
            if self._domain.numeric[columns.start]:
                point[columns] = params[name]
            else:
                point[columns.start + params[name]] = 1.0
        return point


def suggest(sampler: str, domain: EncodedSpace, X: Tensor, losses: Tensor) -> Tensor:
    """Return one site's next point, from a new study of the points really tried."""
    space, seed = _OptunaSpace(domain), int(torch.randint(2**31, ()))
    study = optuna.create_study(
        sampler=getattr(optuna.samplers, sampler)(seed=seed, n_startup_trials=len(X))
    )
    study.add_trials(
        optuna.create_trial(params=params, distributions=space.distributions, value=y)
        for params, y in zip(map(space.params, X), losses.tolist(), strict=True)
    )
    return space.point(study.ask(space.distributions).params)


def tune_with_pruning(
    study: optuna.Study,
    train: Callable[[optuna.Trial], Iterable[float]],
    steps: int,
    budget: int,
    distributions: dict[str, Any] | None = None,
) -> list[tuple[float, float]]:
    """Spend `budget` full trainings, and return (cost so far, loss) for complete ones.

    `train` yields a loss after each of `steps` steps. One that diverges is pruned.
    """
    paid, results = 0, []
    while paid + steps <= budget * steps:
        trial = study.ask(distributions)
        for step, loss in enumerate(train(trial), 1):
            trial.report(loss, step)
            paid += 1
            if not math.isfinite(loss) or (step < steps and trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, loss)
            results.append((paid / steps, loss))
    return results


class _CandidateTPE(optuna.samplers.TPESampler):
    """Moves each of TPE's suggestions to the nearest untried candidate."""

    def __init__(self, domain: EncodedSpace, seed: int) -> None:
        super().__init__(seed=seed)
        self.space, self._untried = _OptunaSpace(domain), domain.points

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return self.space.distributions

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> Any:
        joint = super().infer_relative_search_space(study, trial)
        params = super().sample_relative(study, trial, joint)
        for name, each in search_space.items():
            if name not in params:
                params[name] = self.sample_independent(study, trial, name, each)
        untried: Any = self._untried
        nearest = int((untried - self.space.point(params)).norm(dim=-1).argmin())
        if len(untried) > 1:
            self._untried = torch.cat([untried[:nearest], untried[nearest + 1 :]])
        return self.space.params(untried[nearest])


@dataclass(frozen=True)
class Pruned:
    """A contender that runs TPE with a pruner at each site, on a table with curves.

    The first rung is at a ninth of the steps, and a third of the trials pass each.
    """

    label: str

    def run(self, problem: Any, seed: int) -> Run:
        bests = [self._tune(problem, str(site), seed) for site in range(problem.sites)]
        return Run(torch.tensor(bests).mean(0).tolist(), epsilon=0.0)

    def _tune(self, problem: Any, site: str, seed: int) -> list[float]:
        """Return the site's best loss after the cost of each full training."""
        first = max(1, round(problem.steps / 9))
        pruner: Any = HyperbandPruner(first, problem.steps, reduction_factor=3)
        if self.label == "optuna-halving":
            pruner = SuccessiveHalvingPruner(first, reduction_factor=3)
        sampler_seed = int(keyed.uniform((seed, site)) * 2**31)
        sampler = _CandidateTPE(problem.space.domain, sampler_seed)
        study = optuna.create_study(
            sampler=sampler, pruner=pruner, study_name=f"{seed} {site}"
        )

        def train(trial: optuna.Trial) -> Iterable[float]:
            point = sampler.space.point(trial.params)
            return problem.curve(site, problem.space.decode(point))

        results = tune_with_pruning(
            study, train, problem.steps, problem.trials, sampler.space.distributions
        )
        return [
            min((loss for spent, loss in results if spent <= cost), default=NO_RESULT)
            for cost in range(1, problem.trials + 1)
        ]
