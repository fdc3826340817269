"""Other libraries' tuners at their defaults, each site alone.

They start from the same Latin hypercubes as this library's methods.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.bench.comparison import Entry, Problem, Run
from fedbotorch.space.domain import Domain

Propose = Callable[[Domain, Tensor, Tensor, Tensor | None], Tensor]
"""From points `n x d`, their losses `n` and any untried candidates to a point `d`."""


@dataclass(frozen=True)
class Peer:
    label: str
    propose: Propose
    needs: str | None = None

    def checked(self) -> Self:
        if self.needs:
            check.extra(self.needs, self.needs, self.label)
        return self

    def run(self, problem: Problem, seed: int) -> Run:
        start = Entry("start", "alone").simulate(
            replace(problem, trials=problem.unscored), seed
        )
        curves = []
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.manual_seed(seed)
            for site, trials in start.trials.items():
                X = problem.space.encode([trial.params for trial in trials])
                losses = X.new_tensor([trial.value for trial in trials])
                curves.append(self._tune(problem, site, X, losses))
        return Run(torch.stack(curves).mean(0).tolist(), epsilon=0.0)

    def _tune(self, problem: Problem, site: str, X: Tensor, losses: Tensor) -> Tensor:
        domain = problem.space.domain
        while len(X) < problem.trials:
            untried = domain.points
            if untried is not None:
                fresh = ~domain.is_among(untried, X[None])[0]
                untried = untried[fresh] if fresh.any() else untried
            x = self.propose(domain, X, losses, untried)
            if untried is not None:
                x = untried[(untried - x).norm(dim=-1).argmin()]
            loss = problem.objective(site, problem.space.decode(x))
            X, losses = (
                torch.cat([X, x[None]]),
                torch.cat([losses, X.new_tensor([loss])]),
            )
        return losses.cummin(0).values


def _botorch(
    domain: Domain, X: Tensor, losses: Tensor, untried: Tensor | None
) -> Tensor:
    model = SingleTaskGP(X, -losses[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    acquisition = LogExpectedImprovement(model, best_f=-losses.min())
    if untried is not None:
        return optimize_acqf_discrete(acquisition, q=1, choices=untried)[0][0]
    bounds = torch.stack([torch.zeros_like(X[0]), torch.ones_like(X[0])])
    return optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)[0][
        0
    ]


def _optuna(
    sampler: str, domain: Domain, X: Tensor, losses: Tensor, untried: Tensor | None
) -> Tensor:
    """A new study each time, so that it learns the point that was really tried."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    columns = {f"x{number}": each for number, each in enumerate(domain.columns)}
    # A `Choice` is categorical for Optuna too, with its indicators' places as options.
    options = {
        name: list(range(each.stop - each.start))
        for name, each in columns.items()
        if not domain.numeric[each.start]
    }
    space: dict[str, Any] = {
        name: optuna.distributions.CategoricalDistribution(options[name])
        if name in options
        else optuna.distributions.FloatDistribution(0, 1)
        for name in columns
    }
    seed = int(torch.randint(2**31, ()))
    study = optuna.create_study(
        sampler=getattr(optuna.samplers, sampler)(seed=seed, n_startup_trials=len(X))
    )
    for x, loss in zip(X.numpy(), losses.tolist(), strict=True):
        params = {
            name: (x[each].argmax() if name in options else x[each]).item()
            for name, each in columns.items()
        }
        study.add_trial(
            optuna.create_trial(params=params, distributions=space, value=loss)
        )
    point = torch.zeros_like(X[0])
    for name, value in study.ask(space).params.items():
        if name in options:
            point[columns[name].start + value] = 1.0
        else:
            point[columns[name]] = value
    return point


PEERS = {
    peer.label: peer
    for peer in (
        Peer("botorch", _botorch),
        Peer("optuna-tpe", partial(_optuna, "TPESampler"), needs="optuna"),
        Peer("optuna-gp", partial(_optuna, "GPSampler"), needs="optuna"),
    )
}
