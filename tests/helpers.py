import math
from dataclasses import asdict
from pathlib import Path

import torch

import fedbotorch as fb

SAMPLES = Path(__file__).parent / "samples"
METHODS = [
    *("ballots", "shared-gp", "shared-prior", "fts", "fts-de"),
    *("alone", "alone-ts", "random"),
]
MODEL_BASED = METHODS[:-1]
# With these neighbours, ε is the accountant's for the noise multiplier as it stands.
PRIVACY = fb.Privacy(noise_multiplier=1.0, delta=1e-5, neighbours="zero")

SQUARE = fb.SearchSpace({"x": fb.Float(0, 1), "y": fb.Float(0, 1)})
MIXED = fb.SearchSpace(
    {
        "x": fb.Float(0, 1),
        "y": fb.Float(0, 1, step=0.05),
        "width": fb.Int(2, 200, log=True),
        "kind": fb.Choice(["a", None, 3]),
    }
)
LISTED = fb.SearchSpace(
    SQUARE.parameters,
    candidates=[{"x": (i * 0.618) % 1, "y": (i / 150) ** 2} for i in range(150)],
)


def private(method, privacy=PRIVACY):
    """`privacy`, or for ballots, which have no noise multiplier, ε = 3."""
    return fb.Privacy(epsilon=3) if method == "ballots" else privacy


def bowl(site, params):
    """Its minimum, 0, lies near (0.3, 0.6), at a place that depends on the site."""
    centre = 0.3 + 0.03 * math.sin(sum(site.encode()))
    loss = (params["x"] - centre) ** 2 + (params["y"] - 0.6) ** 2
    if "kind" in params:
        loss += 0.3 * (params["kind"] is not None)
        loss += 0.02 * math.log(params["width"] / 20) ** 2
    return loss


def run(
    method, objective=bowl, space=SQUARE, sites=4, trials=12, options=None, **terms
):
    terms.setdefault("privacy", None)
    federation = fb.Federation(space, sites, trials, method=method, **terms)
    return fb.simulate(federation, objective, **(options or {}))


def tried(result):
    return {site: [t.params for t in trials] for site, trials in result.trials.items()}


def sample_data(*shape, dim=2, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    X = torch.rand(*shape, dim, generator=generator, dtype=torch.float64)
    Y = (5 * X[..., :1]).sin() + X[..., -1:] ** 2
    Y = Y + 0.05 * torch.randn(Y.shape, generator=generator, dtype=torch.float64)
    return X.to(dtype), Y.to(dtype)


def as_released(trial):
    """The fields that a trial had in the samples' releases."""
    later = ("curve_steps", "_directory")
    return {name: value for name, value in asdict(trial).items() if name not in later}
