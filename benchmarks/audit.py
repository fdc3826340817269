"""An empirical lower bound on ε, from attacking the real parties.

python benchmarks/audit.py
python benchmarks/audit.py --methods shared-gp secure

One site sends 1,000 times the clip norm, or in the twin run zeros, and an attacker
guesses which. Its error rates bound ε from below. The bound must stay under the
promised ε, and pass it for each broken party, which shows that the audit can fail. The
noise is the operating system's, so the figures vary a little from run to run.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from scipy.stats import beta, norm
from torch import Tensor

import fedbotorch as fb
from fedbotorch.privacy import discrete, mechanism

EPSILON, DELTA, CONFIDENCE = 3.0, 1e-5, 0.95
SPACE = fb.SearchSpace({"x": fb.Float(0, 1)})
# FTS has a round for each trial. A few rounds, each with more of the budget, are
# quicker to run and easier to attack.
FTS_SCHEDULE = (5, 6, 7)
SITES = ["target", "b", "c"]
KEYS = {name: fb.secure.Key.generate() for name in [*SITES, "traitor", *"wxyz"]}
SECURE = fb.secure.SecureSum(
    sites={name: KEYS[name].public for name in SITES},
    holders={name: key.public for name, key in KEYS.items() if name not in SITES},
)


class EqualWeights(fb.FederatedTS):
    """FTS-DE as in its late rounds. Peaked weights would need far more runs."""

    def aggregation(self, campaign: Any, round_: int) -> tuple[Tensor, float]:
        weights, clip_norm = super().aggregation(campaign, round_)
        return torch.full_like(weights, 1 / campaign.size), clip_norm


METHODS: dict[str, dict[str, Any]] = {
    "shared-gp": {"method": "shared-gp"},
    "secure": {"method": "shared-gp", "secure": SECURE},
    "shared-prior": {"method": "shared-prior"},
    "fts": {"method": "fts", "schedule": FTS_SCHEDULE},
    "fts-de": {"method": EqualWeights(), "schedule": FTS_SCHEDULE},
}


def less_noise(share: float) -> Any:
    noise = discrete.noise
    return patch.object(discrete, "noise", lambda std, n: noise(share * std, n))


def no_clipping() -> Any:
    clip = mechanism.clip
    return patch.object(mechanism, "clip", lambda updates, _: clip(updates, math.inf))


def variants(federation: fb.Federation) -> dict[str, Callable[[], Any]]:
    if federation.secure:
        return {"real": nullcontext, "a third of the noise": partial(less_noise, 1 / 3)}
    shares = {"a quarter": 1 / 4}
    if federation.method.sample_rate == 1:
        shares = {"half": 1 / 2, "a third": 1 / 3}
    weak = {
        f"{name} of the noise": partial(less_noise, s) for name, s in shares.items()
    }
    return {"real": nullcontext, **weak, "no clipping": no_clipping}


def outsiders_view(federation: fb.Federation, updates: list[fb.Update]) -> list[Tensor]:
    """The broadcasts. The other sites send zeros, as they could take their own off."""
    server = fb.Server(federation)
    return [server.release(each.round, [each]).vectors for each in updates]


def servers_view(federation: fb.Federation, updates: list[fb.Update]) -> list[Tensor]:
    """The server drops all other sites, and one holder gives it its bare share."""
    server, seen = fb.Server(federation), []
    site = fb.Tuner(federation, "target", key=KEYS["target"])
    with tempfile.TemporaryDirectory() as folder:
        honest = {
            name: fb.secure.Holder(
                federation, name, KEYS[name], storage=f"{folder}/{name}"
            )
            for name in "wxyz"
        }
        for update in updates:
            server.submit(site.seal(update))
            requests = server.close_round(update.round)
            round_ = federation.round(update.round).secure
            bare = round_.answer(requests["traitor"], b"", KEYS["traitor"], 0.0)
            answers = [holder.answer(requests[name]) for name, holder in honest.items()]
            seen.append(round_.mean([bare, *answers]))
    return seen


def scores(federation: fb.Federation, *, attacked: bool, runs: int) -> np.ndarray:
    """For each whole campaign, the log-likelihood ratio that the site took part."""
    rounds, view = (
        federation.rounds,
        servers_view if federation.secure else outsiders_view,
    )
    rules = [each.aggregation() for each in rounds]
    updates = [
        each.update(
            "target", 1e3 * rule.clip_norm * attacked * torch.eye(each.shape[1])[0]
        )
        for each, rule in zip(rounds, rules, strict=True)
    ]
    columns = np.array(
        [[v[:, 0].tolist() for v in view(federation, updates)] for _ in range(runs)]
    )
    seen = (
        columns.sum(-1) / math.sqrt(columns.shape[-1]) / [r.sensitivity for r in rules]
    )
    # If all is well, each is N(0, z²), or N(1, z²) when the site is sampled.
    z, rate = federation.noise_multiplier, federation.method.sample_rate
    passed_over = math.log1p(-rate) if rate < 1 else -math.inf
    return np.logaddexp(passed_over, math.log(rate) + (seen - 0.5) / z**2).sum(-1)


def error_rates(
    attacked: np.ndarray, twin: np.ndarray, threshold: float
) -> list[float]:
    """Of misses and of false alarms, at most, by Clopper and Pearson's intervals."""
    level = (1 + CONFIDENCE) / 2
    return [
        1.0 if errors.all() else beta.ppf(level, errors.sum() + 1, (~errors).sum())
        for errors in (attacked <= threshold, twin > threshold)
    ]


def by_definition(misses: float, alarms: float) -> float:
    """The least ε that allows these error rates, whatever the mechanism."""
    return math.log(
        max((1 - DELTA - misses) / alarms, (1 - DELTA - alarms) / misses, 1)
    )


def by_gaussian_curve(misses: float, alarms: float) -> float:
    """The ε of the Gaussian trade-off curve through them (Nasr et al., 2023)."""
    if (shift := norm.isf(misses) + norm.isf(alarms)) <= 0:
        return 0.0
    return fb.privacy.epsilon(1 / shift, 1.0, 1, DELTA, accountant="exact")


def audit(federation: fb.Federation, runs: int) -> float:
    def both_sides(count: int) -> list[np.ndarray]:
        return [scores(federation, attacked=each, runs=count) for each in (True, False)]

    if federation.method.sample_rate == 1:
        return by_gaussian_curve(*error_rates(*both_sides(runs), threshold=0.0))
    practice = both_sides(runs // 4)
    threshold = max(
        practice[1], key=lambda t: by_definition(*error_rates(*practice, t))
    )
    return by_definition(*error_rates(*both_sides(runs), threshold))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
    parser.add_argument("--runs", type=int, default=2000, help="for each side")
    options = parser.parse_args()
    torch.set_num_threads(1)
    privacy, failed = fb.Privacy(epsilon=EPSILON, delta=DELTA), False
    for name in options.methods:
        federation = fb.Federation(SPACE, SITES, 30, privacy=privacy, **METHODS[name])
        for label, variant in variants(federation).items():
            with variant():
                bound = audit(federation, options.runs)
            print(f"| {name} | {label} | {bound:.2f} |", flush=True)
            failed |= (bound < EPSILON) != (label == "real")
    if failed:
        sys.exit("the real parties' bound must be under 3, and the broken ones' over")


if __name__ == "__main__":
    main()
