"""Other libraries' tuners at their defaults, each site alone.

They start from the same Latin hypercubes as this library's methods.
"""

import warnings
from collections.abc import Callable, Sequence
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
from fedbotorch.space.encoded import EncodedSpace

Propose = Callable[
    [EncodedSpace, Tensor, Tensor, Sequence[Tensor | None]], list[Tensor]
]
"""From points `b x n x d`, losses `b x n` and any untried candidates to `b` points."""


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
        space, first = problem.space, replace(problem, trials=problem.unscored)
        start = Entry("start", "alone").simulate(first, seed).trials
        X = torch.stack([space.encode([t.params for t in ts]) for ts in start.values()])
        losses = X.new_tensor([[t.value for t in ts] for ts in start.values()])
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.manual_seed(seed)
            while X.shape[1] < problem.trials:
                points = self._next(space.domain, X, losses)
                scored = list(map(problem.objective, start, space.decode(points)))
                X = torch.cat([X, points[:, None]], 1)
                losses = torch.cat([losses, X.new_tensor(scored)[:, None]], 1)
        return Run(losses.cummin(1).values.mean(0).tolist(), epsilon=0.0)

    def _next(self, domain: EncodedSpace, X: Tensor, losses: Tensor) -> Tensor:
        """On a list, a proposal goes to the nearest candidate that is untried."""
        if (listed := domain.points) is None:
            return torch.stack(self.propose(domain, X, losses, [None] * len(X)))
        fresh = ~domain.is_among(listed, X)
        untried = [listed[mask] if mask.any() else listed for mask in fresh]
        pairs = zip(self.propose(domain, X, losses, untried), untried, strict=True)
        return torch.stack([own[(own - x).norm(dim=-1).argmin()] for x, own in pairs])


def _botorch(
    domain: EncodedSpace, X: Tensor, losses: Tensor, untried: Sequence[Tensor | None]
) -> list[Tensor]:
    """BoTorch fits each member of a batch by itself, and far sooner than in turn."""
    batch = SingleTaskGP(X, -losses[..., None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(batch.likelihood, batch))
    bounds = torch.stack([torch.zeros_like(X[0, 0]), torch.ones_like(X[0, 0])])
    points = []
    for site, choices in enumerate(untried):
        model = SingleTaskGP(X[site], -losses[site, :, None])
        for own, fitted in zip(model.parameters(), batch.parameters(), strict=True):
            own.data = fitted.data[site]
        acquisition = LogExpectedImprovement(model, best_f=-losses[site].min())
        if choices is None:
            best, _ = optimize_acqf(
                acquisition, bounds, q=1, num_restarts=10, raw_samples=512
            )
        else:
            best, _ = optimize_acqf_discrete(acquisition, q=1, choices=choices)
        points.append(best[0])
    return points


def _optuna(
    sampler: str,
    domain: EncodedSpace,
    X: Tensor,
    losses: Tensor,
    untried: Sequence[Tensor | None],
) -> list[Tensor]:
    return list(map(partial(_optuna_point, sampler, domain), X, losses))


class OptunaSpace:
    """A domain's columns as Optuna's distributions. A `Choice` stays categorical."""

    def __init__(self, domain: EncodedSpace) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._domain = domain
        self._columns = {f"x{n}": each for n, each in enumerate(domain.columns)}
        self.distributions: dict[str, Any] = {
            name: optuna.distributions.FloatDistribution(0, 1)
            if domain.numeric[each.start]
            else optuna.distributions.CategoricalDistribution(
                range(each.stop - each.start)
            )
            for name, each in self._columns.items()
        }

    def params(self, x: Tensor) -> dict[str, Any]:
        return {
            name: (
                x[each] if self._domain.numeric[each.start] else x[each].argmax()
            ).item()
            for name, each in self._columns.items()
        }

    def point(self, params: dict[str, Any]) -> Tensor:
        point = torch.zeros(self._domain.dim, dtype=torch.float64)
        for name, each in self._columns.items():
            if self._domain.numeric[each.start]:
                point[each] = params[name]
            else:
                point[each.start + params[name]] = 1.0
        return point


def _optuna_point(
    sampler: str, domain: EncodedSpace, X: Tensor, losses: Tensor
) -> Tensor:
    """A new study each time, so that it learns the point that was really tried."""
    import optuna

    space, seed = OptunaSpace(domain), int(torch.randint(2**31, ()))
    study = optuna.create_study(
        sampler=getattr(optuna.samplers, sampler)(seed=seed, n_startup_trials=len(X))
    )
    for x, loss in zip(X, losses.tolist(), strict=True):
        study.add_trial(
            optuna.create_trial(
                params=space.params(x), distributions=space.distributions, value=loss
            )
        )
    return space.point(study.ask(space.distributions).params)


PEERS = {
    peer.label: peer
    for peer in (
        Peer("botorch", _botorch),
        Peer("optuna-tpe", partial(_optuna, "TPESampler"), needs="optuna"),
        Peer("optuna-gp", partial(_optuna, "GPSampler"), needs="optuna"),
    )
}
