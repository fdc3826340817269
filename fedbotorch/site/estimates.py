"""What a site's trials say of a setting's score, in the user's units."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch.estimate import Estimate
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.matern import Matern52Kernel
from fedbotorch.optimizers import SiteBatch

# The posterior is carried back to the scores' scale at this many quantiles.
_QUANTILES = 200
# Only this many nearest trials count, which bounds the time.
_NEAREST = 200
# The variances of signal and noise to average over, relative to that of the scores.
_SIGNALS, _NOISES = (0.1, 0.5, 2.0, 8.0), (1e-5, 1e-3, 0.01, 0.04, 0.15, 0.4, 1.0)


def of_each_objective(site: SiteBatch, x: Tensor) -> list[Estimate]:
    """Return the posterior of each score at the point `x`, higher being better."""
    columns = [site.Y] if site.objectives is None else site.objectives.unbind(-1)
    return [_of_score(site, scores[0], x) for scores in columns]


@torch.no_grad()
def _of_score(site: SiteBatch, scores: Tensor, x: Tensor) -> Estimate:
    """Model the scores as they are, but compress those below the median.

    The optimizer's model stretches the best scores and expects little noise. That suits
    a search, but it would believe a lucky score.
    """
    known = scores.isfinite()
    sem, relative = (
        torch.zeros_like(scores[known]) if each is None else each[0, known]
        for each in (site.sem, site.noise_var)
    )
    if len((scores := scores[known]).unique()) < 2:
        # Equal scores give the model no scale, so only stated errors can.
        error = sem.norm().item() / len(scores) if sem.all() else math.nan
        return Estimate(scores.mean().item(), error)
    median = scores.median()
    unit = scores.max() - median or median - scores[scores < median].max()
    above, behind = ((scores - median) / unit).relu(), ((median - scores) / unit).relu()
    targets = above - behind.log1p()
    noise_var = (sem / unit / (1 + behind)).square() + relative * targets.var()
    X = site.X[0, known]
    near = (X - x).norm(dim=-1).argsort(stable=True)[:_NEAREST]
    offset, scale = targets.mean(), targets.std()
    weights, means, stds = _posteriors(
        X[near], (targets[near] - offset) / scale, noise_var[near] / scale**2, x
    )
    levels = (torch.arange(_QUANTILES).to(x) + 0.5) / _QUANTILES
    heights = offset + scale * (means + stds * torch.special.ndtri(levels))
    # A score is not expected far below the worst one.
    below = (-heights).clamp(0, behind.max().log1p().item() + 1)
    values = heights.relu() - below.expm1()
    mean = weights @ values.mean(-1)
    error = (weights @ (values - mean).square().mean(-1)).sqrt()
    return Estimate((median + unit * mean).item(), (unit * error).item())


def _posteriors(
    X: Tensor, Y: Tensor, noise_var: Tensor, x: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights of `g` GPs, and their means and deviations at `x`, `g x 1`."""
    fit = SharedPriorGP(X, Y[:, None], None, train_Yvar=noise_var[:, None])
    fitted = fit.hyperparameters[:-2]
    even = torch.full_like(fitted, math.log(math.sqrt(len(x)) / 4))
    logs = [each + math.log(n) for each in (fitted, even) for n in (1, 2, 4)]
    points = torch.cat([X, x[None]]).expand(len(logs), -1, -1)
    kernels = Matern52Kernel(torch.stack(logs)).forward(points, points)
    signals = (1 + X.new_tensor(_SIGNALS)[:, None, None, None] * kernels).flatten(0, 1)
    noises = pad(X.new_tensor(_NOISES)[:, None] + noise_var, (0, 1), value=1e-9)
    roots = torch.linalg.cholesky(signals + noises.diag_embed()[:, None]).flatten(0, 1)
    whitened = torch.linalg.solve_triangular(
        roots[:, :-1, :-1], Y[:, None], upper=False
    )
    diagonals = roots.diagonal(dim1=-2, dim2=-1)
    evidence = -whitened.square().sum((1, 2)) / 2 - diagonals[:, :-1].log().sum(-1)
    means = (roots[:, -1:, :-1] @ whitened)[..., 0]
    return evidence.softmax(0), means, diagonals[:, -1:]
