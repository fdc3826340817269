"""The synthetic sweeps of P and S, with ranks as here and raw scores as in the paper.

python benchmarks/paper.py

The private runs fix the noise, at z = 1, and report no ε. They explain the two findings
of the paper that `fedbotorch bench synthetic` does not repeat.

More regions hurt, mainly because the noise grows with them, and the paper's sweep has
no noise. Also, updates here fit ranks, so the best trial of a poor region looks as good
as any. With raw scores, regions neither cost nor gain. The ranks stay, because raw
scores need a scale that all sites know beforehand.

A tight clip norm S costs nothing. Once all updates are clipped, S scales the broadcast
and its noise alike, and sites use only the location of its maximum.
"""

import argparse
from dataclasses import dataclass, replace
from functools import partial

from botorch.settings import validate_input_scaling
from torch import Tensor

import fedbotorch as fb
from fedbotorch.bench.comparison import Entry, compare
from fedbotorch.bench.problems.synthetic import BASE, entries, problem
from fedbotorch.optimizers import SiteBatch

SITES = 200


@dataclass(frozen=True, kw_only=True)
class RawScores(fb.FederatedTS):
    """It fits the scores themselves, on a scale that is common to all sites."""

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        # A regret has mean 1, and a spread of about a half.
        scores = 2 * (sites.Y[..., None] + 1)
        features = self._features(sites.campaign)
        with validate_input_scaling(False):
            model = fb.models.BayesianLinearModel(
                sites.X, scores, features, noise=self.noise
            )
        return model.draw_weights(sites.draws("update", round_))[..., 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    (base,) = (each for each in entries(SITES, "replace") if each.label == BASE)
    problems = partial(problem, sites=SITES, rounds=options.rounds)
    for name, method in [
        ("ranks", base.method),
        ("raw", RawScores(**vars(base.method))),
    ]:
        sweeps = [
            [Entry(f"P = {p}", replace(method, regions=p)) for p in (1, 2, 4)],
            [
                Entry(f"S = {s}", replace(method, clip_norm=s), base.privacy)
                for s in (11, 1)
            ],
        ]
        for sweep in sweeps:
            first, *_ = results = compare(problems, [(e, options.seeds) for e in sweep])
            for each in results:
                estimates = (each.by_round[0], each.score, each.change_from(first))
                cells = " | ".join(
                    f"{mean:.3f} ± {error:.3f}" for mean, error in estimates
                )
                print(f"| {name} | {each.label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
