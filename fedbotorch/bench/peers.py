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

Propose = Callable[[Tensor, Tensor, Tensor | None], Tensor]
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
            replace(problem, trials=problem.initial), seed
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
            x = self.propose(X, losses, untried)
            if untried is not None:
                x = untried[(untried - x).norm(dim=-1).argmin()]
            loss = problem.objective(site, problem.space.decode(x))
            X, losses = (
                torch.cat([X, x[None]]),
                torch.cat([losses, X.new_tensor([loss])]),
            )
        return losses.cummin(0).values


def _botorch(X: Tensor, losses: Tensor, untried: Tensor | None) -> Tensor:
    model = SingleTaskGP(X, -losses[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    acquisition = LogExpectedImprovement(model, best_f=-losses.min())
    if untried is not None:
        return optimize_acqf_discrete(acquisition, q=1, choices=untried)[0][0]
    bounds = torch.stack([torch.zeros_like(X[0]), torch.ones_like(X[0])])
    return optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)[0][
        0
    ]


def _optuna(sampler: str, X: Tensor, losses: Tensor, untried: Tensor | None) -> Tensor:
    """A new study each time, so that it learns the point that was really tried."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    names = [f"x{column}" for column in range(X.shape[-1])]
    cube: dict[str, Any] = dict.fromkeys(
        names, optuna.distributions.FloatDistribution(0, 1)
    )
    seed = int(torch.randint(2**31, ()))
    study = optuna.create_study(
        sampler=getattr(optuna.samplers, sampler)(seed=seed, n_startup_trials=len(X))
    )
    for x, loss in zip(X.tolist(), losses.tolist(), strict=True):
        params = dict(zip(names, x, strict=True))
        study.add_trial(
            optuna.create_trial(params=params, distributions=cube, value=loss)
        )
    params = study.ask(cube).params
    return X.new_tensor([params[name] for name in names])


PEERS = {
    peer.label: peer
    for peer in (
        Peer("botorch", _botorch),
        Peer("optuna-tpe", partial(_optuna, "TPESampler"), needs="optuna"),
        Peer("optuna-gp", partial(_optuna, "GPSampler"), needs="optuna"),
    )
}
