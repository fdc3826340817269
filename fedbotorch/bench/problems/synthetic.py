"""The DP-FTS-DE paper's synthetic experiment: perturbed copies of one GP sample."""

from dataclasses import replace
from functools import partial

import torch

from fedbotorch import keyed
from fedbotorch.bench.comparison import Entry, Problem
from fedbotorch.bench.problems.tables import Table
from fedbotorch.models import RandomFeatures
from fedbotorch.privacy import Privacy
from fedbotorch.sharing import FederatedTS

_LENGTHSCALE = 0.03
_POINTS = 1000
_PERTURBATION = 0.02
_INITIAL = 10

BASE = "dp-fts-de"
SWEEPS = {
    "P": "regions, from P = 2",
    "S": "clip norm, from S = 11",
    "q": "sample rate, from q = 0.25",
    "z": "noise multiplier, from z = 1",
}


def problem(seed: int, *, sites: int, rounds: int) -> Problem:
    """Draw the seed's function on [0, 1], with a range of 1, and a copy per site."""
    X = torch.linspace(0, 1, _POINTS, dtype=torch.float64)[:, None]
    # A negative seed keeps these features apart from every federation's.
    features = RandomFeatures(1, count=2000, lengthscale=_LENGTHSCALE, seed=-1 - seed)
    sample = features(X) @ keyed.normal((seed, "synthetic"), features.count)
    signs = (keyed.uniform((seed, "perturbation"), sites, _POINTS) - 0.5).sign()
    Y = sample / (sample.max() - sample.min()) + _PERTURBATION * signs
    table = Table(X.numpy(), Y.numpy())
    return table.problem(seed, initial=_INITIAL, trials=_INITIAL + rounds)


def entries(sites: int, neighbours: str) -> list[Entry]:
    """Return DP-FTS-DE with P, S, q and z varied in turn, and the other methods.

    All use the paper's δ and accountant, so that their ε compare.
    """
    budget = partial(
        Privacy, delta=sites**-1.1, accountant="moments", neighbours=neighbours
    )
    base = FederatedTS(
        regions=2, features=50, lengthscale=_LENGTHSCALE, sample_rate=0.25, clip_norm=11
    )

    def private(change: str, method: FederatedTS, noise: float = 1.0) -> Entry:
        return Entry(BASE + change, method, budget(noise_multiplier=noise))

    return [
        Entry("alone", "alone"),
        Entry("alone-ts", "alone-ts"),
        Entry("fts-de", base),
        private("", base),
        *(private(f" P={p}", replace(base, regions=p, clip_norm=None)) for p in (1, 4)),
        *(private(f" S={s}", replace(base, clip_norm=s)) for s in (3, 50)),
        *(private(f" q={q}", replace(base, sample_rate=q)) for q in (0.15, 0.5)),
        *(private(f" z={z}", base, z) for z in (1.5, 3)),
        *(
            Entry(name, name, budget(epsilon=epsilon))
            for name in ("shared-prior", "shared-gp", "ballots")
            for epsilon in (1, 3, 10)
        ),
    ]
