"""Runs other libraries' tuners at their defaults, with each site alone.

They start from the same Latin hypercubes as this library's methods.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from fedbotorch.bench.comparison import Entry, Problem, Run
from fedbotorch.space.encoded import EncodedSpace


@dataclass(frozen=True)
class Peer:
    """A contender that uses the Optuna sampler of this name, or else stock BoTorch."""

    label: str
    sampler: str | None = None

    def run(self, problem: Problem, seed: int) -> Run:
        space, first = problem.space, replace(problem, trials=problem.unscored)
        start = Entry("start", "alone").simulate(first, seed).trials
        X = torch.stack([space.encode([t.params for t in ts]) for ts in start.values()])
        losses = X.new_tensor([[t.value for t in ts] for ts in start.values()])
        with (
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(action="ignore"),
        ):
            torch.manual_seed(seed)
            while X.shape[1] < problem.trials:
                points = self._next(space.domain, X, losses)
                scored = list(map(problem.objective, start, space.decode(points)))
                X = torch.cat([X, points[:, None]], 1)
                losses = torch.cat([losses, X.new_tensor(scored)[:, None]], 1)
        return Run(losses.cummin(1).values.mean(0).tolist(), epsilon=0.0)

    def _next(self, domain: EncodedSpace, X: Tensor, losses: Tensor) -> Tensor:
        """Return each site's next point, moved to the nearest untried candidate."""
        untried = []
        if (listed := domain.points) is not None:
            fresh = ~domain.is_among(listed, X)
            untried = [listed[mask] if mask.any() else listed for mask in fresh]
        if self.sampler is None:
            return suggest_by_botorch(X, losses, untried)
        from fedbotorch.bench.optuna_tuners import suggest

        sites = zip(X, losses, strict=True)
        points = [suggest(self.sampler, domain, *site) for site in sites]
        for site, own in enumerate(untried):
            points[site] = own[(own - points[site]).norm(dim=-1).argmin()]
        return torch.stack(points)


def suggest_by_botorch(
    X: Tensor, losses: Tensor, untried: Sequence[Tensor] = ()
) -> Tensor:
    """Maximise each site's LogEI, over its `untried` candidates or else the unit cube.

    `X` is `sites x n x d`, and `losses` is `sites x n`.
    """
    # BoTorch fits each member of a batch separately, and far faster than a loop would.
    batch = SingleTaskGP(X, -losses[..., None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(batch.likelihood, batch))
    bounds = torch.stack([torch.zeros_like(X[0, 0]), torch.ones_like(X[0, 0])])
    points = []
    for site in range(len(X)):
        model = SingleTaskGP(X[site], -losses[site, :, None])
        for own, fitted in zip(model.parameters(), batch.parameters(), strict=True):
            own.data = fitted.data[site]
        log_ei = LogExpectedImprovement(model, best_f=-losses[site].min())
        if untried:
            best, _ = optimize_acqf_discrete(log_ei, 1, choices=untried[site])
        else:
            best, _ = optimize_acqf(log_ei, bounds, 1, num_restarts=10, raw_samples=512)
        points.append(best)
    return torch.cat(points)


PEERS = {
    "botorch": Peer("botorch"),
    "optuna-tpe": Peer("optuna-tpe", "TPESampler"),
    "optuna-gp": Peer("optuna-gp", "GPSampler"),
}
