"""An empirical lower bound on ε, from attacking the real server.

python benchmarks/audit.py
python benchmarks/audit.py --methods shared-gp

One site sends 1,000 times the clip norm, or in the twin run zeros; the others send
zeros. An attacker who sees the broadcasts guesses which. Its error rates bound ε from
below. The bound must stay under the promised ε, and pass it for two broken servers,
which shows that the audit can fail. The noise is the operating system's, so the
figures vary a little from run to run.
"""

import argparse
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from scipy.stats import beta
from torch import Tensor

import fedbotorch as fb
from fedbotorch.privacy import mechanism

EPSILON, DELTA, CONFIDENCE = 3.0, 1e-5, 0.95
SPACE = fb.SearchSpace({"x": fb.Float(0, 1), "y": fb.Float(0, 1)})
# FTS has a round for each trial. A few rounds, each with more of the budget, are
# quicker to run and easier to attack.
FTS_SCHEDULE = (5, 6, 7)


class EqualWeights(fb.FederatedTS):
    """FTS-DE as in its late rounds. Peaked weights would need far more runs."""

    def aggregation(self, campaign: Any, round_: int) -> tuple[Tensor, float]:
        weights, clip_norm = super().aggregation(campaign, round_)
        return torch.full_like(weights, 1 / campaign.size), clip_norm


METHODS: dict[str, dict[str, Any]] = {
    "shared-gp": {"method": "shared-gp"},
    "shared-prior": {"method": "shared-prior"},
    "fts": {"method": "fts", "schedule": FTS_SCHEDULE},
    "fts-de": {"method": EqualWeights(), "schedule": FTS_SCHEDULE},
}


def quarter_noise() -> Any:
    release = mechanism.release

    def broken(updates: Any, aggregation: Any, noise: float, key: Any) -> Any:
        return release(updates, aggregation, noise / 4, key)

    return patch.object(mechanism, "release", broken)


def no_clipping() -> Any:
    clipped_sum = mechanism.clipped_sum

    def broken(updates: Tensor, aggregation: Any, kept: Tensor) -> Any:
        return clipped_sum(updates, replace(aggregation, clip_norm=math.inf), kept)

    return patch.object(mechanism, "clipped_sum", broken)


SERVERS: dict[str, Callable[[], Any]] = {
    "real": nullcontext,
    "a quarter of the noise": quarter_noise,
    "no clipping": no_clipping,
}


def scores(federation: fb.Federation, *, attacked: bool, runs: int) -> np.ndarray:
    """For each whole campaign, the log-likelihood ratio that the site took part."""
    rounds = range(len(federation.schedule))
    aggregations = [federation.plan.round(round_).aggregation() for round_ in rounds]
    vectors = torch.zeros(
        len(rounds), len(federation.sites), federation.plan.round(0).shape[1]
    )
    vectors[:, 0, 0] = torch.tensor(
        [1e3 * a.clip_norm * attacked for a in aggregations]
    )
    updates = [
        [
            fb.Update(site=site, round=round_, vector=vector)
            for site, vector in zip(federation.sites, vectors[round_], strict=True)
        ]
        for round_ in rounds
    ]
    seen = np.empty((runs, len(rounds)))
    for run in range(runs):
        server = fb.Server(federation)
        for round_, aggregation in enumerate(aggregations):
            column = server.release(round_, updates[round_]).vectors[:, 0]
            along = column.sum().item() / math.sqrt(len(column))
            seen[run, round_] = along / aggregation.sensitivity
    # If the server is right, each is N(0, z²), or N(1, z²) when the site is sampled.
    z, rate = federation.noise_multiplier, federation.method.sample_rate
    passed_over = math.log1p(-rate) if rate < 1 else -math.inf
    return np.logaddexp(passed_over, math.log(rate) + (seen - 0.5) / z**2).sum(-1)


def lower_bound(attacked: np.ndarray, twin: np.ndarray, threshold: float) -> float:
    """The least ε that allows these error rates, by Clopper and Pearson's intervals."""

    def at_most(errors: np.ndarray) -> float:
        count, level = errors.sum(), (1 + CONFIDENCE) / 2
        return 1.0 if errors.all() else beta.ppf(level, count + 1, len(errors) - count)

    misses, alarms = at_most(attacked <= threshold), at_most(twin > threshold)
    return math.log(
        max((1 - DELTA - misses) / alarms, (1 - DELTA - alarms) / misses, 1)
    )


def audit(federation: fb.Federation, runs: int) -> float:
    def both_sides(count: int) -> list[np.ndarray]:
        return [scores(federation, attacked=each, runs=count) for each in (True, False)]

    practice = both_sides(runs // 4)
    threshold = max(practice[1], key=lambda each: lower_bound(*practice, each))
    return lower_bound(*both_sides(runs), threshold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
    parser.add_argument("--runs", type=int, default=2000, help="for each side")
    options = parser.parse_args()
    torch.set_num_threads(1)
    privacy = fb.Privacy(epsilon=EPSILON, delta=DELTA)
    print(f"| method | rounds | {' | '.join(SERVERS)} |")
    print("|---" * (2 + len(SERVERS)) + "|")
    failed = False
    for name in options.methods:
        federation = fb.Federation(SPACE, 3, 30, privacy=privacy, **METHODS[name])
        bounds = []
        for server in SERVERS.values():
            with server():
                bounds.append(audit(federation, options.runs))
        figures = " | ".join(f"{bound:.2f}" for bound in bounds)
        print(f"| {name} | {len(federation.schedule)} | {figures} |", flush=True)
        failed |= not bounds[0] < EPSILON < min(bounds[1:])
    if failed:
        sys.exit("the real server's bound must be under 3, and the broken ones' over")


if __name__ == "__main__":
    main()
