"""Optuna's TPE with a pruner, each site alone, on a table with curves."""

from dataclasses import dataclass
from typing import Any

import optuna
import torch
from optuna.samplers import TPESampler

from fedbotorch import keyed
from fedbotorch.bench.comparison import Run
from fedbotorch.bench.peers import OptunaSpace
from fedbotorch.bench.problems.tables import NO_RESULT
from fedbotorch.space.encoded import EncodedSpace


class _OnTheList(TPESampler):
    """Its suggestion goes to the nearest untried candidate, which is what it learns."""

    def __init__(self, domain: EncodedSpace, seed: int) -> None:
        super().__init__(seed=seed)
        self.space, self._untried = OptunaSpace(domain), domain.points

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return self.space.distributions

    def sample_relative(
        self, study: Any, trial: Any, search_space: Any
    ) -> dict[str, Any]:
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
    """The rungs begin at a ninth of the steps, and a third of the trials go on."""

    label: str

    def run(self, problem: Any, seed: int) -> Run:
        bests = [self._tune(problem, str(site), seed) for site in range(problem.sites)]
        return Run(torch.tensor(bests).mean(0).tolist(), epsilon=0.0)

    def _tune(self, problem: Any, site: str, seed: int) -> list[float]:
        """The best complete training that each cost bought."""
        steps = problem.steps
        sampler = _OnTheList(
            problem.space.domain, int(keyed.uniform((seed, site)) * 2**31)
        )
        study = optuna.create_study(
            sampler=sampler, pruner=self._pruner(steps), study_name=f"{seed} {site}"
        )
        paid, results = 0, []
        while paid + steps <= problem.trials * steps:
            trial = study.ask(sampler.space.distributions)
            params = problem.space.decode(sampler.space.point(trial.params))
            for step, loss in enumerate(problem.curve(site, params), 1):
                trial.report(loss, step)
                paid += 1
                if step == steps:
                    study.tell(trial, loss)
                    results.append((paid / steps, loss))
                elif trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
        return [
            min((loss for spent, loss in results if spent <= cost), default=NO_RESULT)
            for cost in range(1, problem.trials + 1)
        ]

    def _pruner(self, steps: int) -> optuna.pruners.BasePruner:
        first = max(1, round(steps / 9))
        if self.label == "optuna-halving":
            return optuna.pruners.SuccessiveHalvingPruner(first, reduction_factor=3)
        return optuna.pruners.HyperbandPruner(first, steps, reduction_factor=3)
