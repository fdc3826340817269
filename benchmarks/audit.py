"""An empirical lower bound on ε, from attacking the real parties.

python benchmarks/audit.py
python benchmarks/audit.py --methods ballots secure

One site has one of two data sets, which differ in a label and give opposite updates,
and an attacker guesses which. Its error rates bound ε from below. The bound must stay
under the promised ε, and pass it for each weakened case, which shows that the audit
can fail. For ballots it must also come within 10% of the promise. The noise is the
operating system's, so the figures vary from run to run.

With ballots, the label decides which setting wins, and each run is a whole Tuner. One
weakened case tells the truth as often as is right for two options, and the other always
gives the same false answer.

With noised sums, δ is 1e-5, and the attacker guesses by a likelihood ratio. Opposite
updates are the furthest that a site can move a sum. In the forged cases, the site sends
1,000 times the clip norm, one way or the other. The weakened cases have less noise, or
no clipping. Against a trusted server, the attacker sees the broadcasts. In a secure sum
of five holders, it controls the server, drops all other sites, and gets one holder's
shares without noise.

With no subsampling, the bound is that of the Gaussian trade-off curve through the error
rates (Nasr et al., 2023), which assumes that curve's shape. That does not fit the FTS
methods. Their bound comes from the definition alone, with a threshold that is fixed on
other runs. They are audited on three rounds and two features, and FTS-DE with the equal
weights of its late rounds, since peaked weights would need far more runs.
tests/server/test_server.py measures their noise and sensitivity directly.
"""

import argparse
import atexit
import json
import math
import secrets
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from scipy.stats import beta, norm
from torch import Tensor

import fedbotorch as fb
from fedbotorch.privacy import discrete, mechanism, response

EPSILON, DELTA, CONFIDENCE = 3.0, 1e-5, 0.95
# The bound for ballots is tight, so at 95% it would too often pass ε by chance.
BALLOT_CONFIDENCE = 0.999
SPACE = fb.SearchSpace({"x": fb.Float(0, 1)})
# FTS has a round for each trial. A few rounds, each with more of the budget, are
# quicker to run and easier to attack. So are a few features.
FTS_SCHEDULE = (5, 6, 7)
SITES = ["target", "b", "c"]
# It has the stores of the honest holders, each of which keeps one for its key.
FOLDER = tempfile.TemporaryDirectory()
atexit.register(FOLDER.cleanup)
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
    "fts": {"method": fb.FederatedTS(regions=1, features=2), "schedule": FTS_SCHEDULE},
    "fts-de": {"method": EqualWeights(features=2), "schedule": FTS_SCHEDULE},
}


def from_data(federation: fb.Federation, label: bool) -> list[fb.Update]:
    """Tune a threshold on one labelled example. The other label swaps all the errors.

    The site stops after its initial trials, so that both data sets try the same points.
    """
    key = KEYS["target"] if federation.secure else None
    site = fb.Tuner(federation, "target", trials=federation.initial, key=key)
    site.optimize(lambda params: float((params["x"] < 0.5) != label))
    if federation.secure is None:
        return [site.update(each.number) for each in federation.rounds]
    X = SPACE.encode([trial.params for trial in site.trials])
    Y = X.new_tensor([[-trial.value] for trial in site.trials])
    return [federation.update("target", r.number, X, Y) for r in federation.rounds]


def forged(federation: fb.Federation, label: bool) -> list[fb.Update]:
    """Send 1,000 times the clip norm, one way or the other."""
    size = 1e3 if label else -1e3
    return [
        r.update("target", size * r.aggregation().clip_norm * torch.eye(r.shape[1])[0])
        for r in federation.rounds
    ]


def less_noise(share: float) -> Any:
    noise = discrete.noise
    return patch.object(discrete, "noise", lambda std, n: noise(share * std, n))


def no_clipping() -> Any:
    clip = mechanism.clip
    return patch.object(mechanism, "clip", lambda updates, _: clip(updates, math.inf))


class Case(NamedTuple):
    """What the site sends, and how the parties are weakened, if they are."""

    updates: Callable[[fb.Federation, bool], list[fb.Update]]
    terms: dict[str, str] = {}  # noqa: RUF012
    fault: Callable[[], Any] = nullcontext

    @property
    def is_weakened(self) -> bool:
        return bool(self.terms) or self.fault is not nullcontext


def cases(method: str) -> dict[str, Case]:
    # An FTS update is mostly a random draw, so data cannot make it its own opposite.
    if method.startswith("fts"):
        return {
            "forged updates": Case(forged),
            "an eighth of the noise": Case(forged, fault=partial(less_noise, 1 / 8)),
            "no clipping": Case(forged, fault=no_clipping),
        }
    real = {
        "one label changed": Case(from_data),
        'neighbours="zero"': Case(from_data, {"neighbours": "zero"}),
    }
    # Nobody clips a sealed update, and the shared prior is clipped as the shared GP is.
    if method != "shared-gp":
        return real
    return real | {
        "forged updates": Case(forged),
        "no clipping": Case(forged, fault=no_clipping),
    }


def outsiders_view(federation: fb.Federation, updates: list[fb.Update]) -> list[Tensor]:
    """The broadcasts. The other sites send zeros, as they could take their own off."""
    server = fb.Server(federation)
    return [server.release(each.round, [each]).vectors for each in updates]


def servers_view(federation: fb.Federation, updates: list[fb.Update]) -> list[Tensor]:
    """The server drops all other sites, and one holder gives it its bare share."""
    # Holders answer once for a campaign, so each run has a name of its own.
    terms = METHODS["secure"] | {"privacy": federation.privacy}
    campaign = fb.Federation(SPACE, SITES, 30, name=secrets.token_hex(), **terms)
    site, seen = fb.Tuner(campaign, "target", key=KEYS["target"]), []
    honest = {
        name: fb.secure.Holder(
            campaign, name, KEYS[name], storage=f"{FOLDER.name}/{name}"
        )
        for name in "wxyz"
    }
    for planned, update in zip(campaign.rounds, updates, strict=True):
        round_ = planned.secure
        requests = round_.requests([site.seal(planned.update("target", update.vector))])
        own = requests["traitor"]
        bare = round_.answer(own, round_.listing(own), KEYS["traitor"], 0.0)
        answers = [holder.answer(requests[name]) for name, holder in honest.items()]
        seen.append(round_.broadcast([bare, *answers]).vectors)
    return seen


def scores(
    federation: fb.Federation, sent: list[fb.Update], axes: Tensor, runs: int
) -> np.ndarray:
    """For each whole campaign, the log-likelihood ratio of the first data set.

    Args:
        axes: `rounds x M`, unit vectors from the second's updates to the first's.
    """
    view = servers_view if federation.secure else outsiders_view
    views = torch.stack([torch.stack(view(federation, sent)) for _ in range(runs)])
    along = (views * axes[:, None]).sum((-1, -2)).numpy() / math.sqrt(views.shape[-2])
    seen = along / [each.aggregation().sensitivity for each in federation.rounds]
    # If all is well, each is N(0, z²), or N(±1, z²) when the site is sampled.
    z, rate = federation.noise_multiplier, federation.method.sample_rate
    passed_over = math.log1p(-rate) if rate < 1 else -math.inf
    first, second = (
        np.logaddexp(passed_over, math.log(rate) + (sign * seen - 0.5) / z**2)
        for sign in (1, -1)
    )
    return (first - second).sum(-1)


def error_rates(first: np.ndarray, second: np.ndarray, threshold: float) -> list[float]:
    """Of misses and of false alarms, at most, by Clopper and Pearson's intervals."""
    level = (1 + CONFIDENCE) / 2
    return [
        1.0 if errors.all() else beta.ppf(level, errors.sum() + 1, (~errors).sum())
        for errors in (first <= threshold, second > threshold)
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


def audit(method: str, case: Case, runs: int) -> float:
    privacy = fb.Privacy(epsilon=EPSILON, delta=DELTA, **case.terms)
    federation = fb.Federation(SPACE, SITES, 30, privacy=privacy, **METHODS[method])
    pair = [case.updates(federation, label) for label in (True, False)]
    moves = torch.stack([a.vector - b.vector for a, b in zip(*pair, strict=True)])
    axes = moves / moves.norm(dim=-1, keepdim=True)

    def both_sides(count: int) -> list[np.ndarray]:
        with case.fault():
            return [scores(federation, sent, axes, count) for sent in pair]

    if federation.method.sample_rate == 1:
        return by_gaussian_curve(*error_rates(*both_sides(runs), threshold=0.0))
    practice = both_sides(runs // 4)
    threshold = max(
        practice[1], key=lambda t: by_definition(*error_rates(*practice, t))
    )
    return by_definition(*error_rates(*both_sides(runs), threshold))


def squared_error(label: int, params: dict[str, Any]) -> float:
    """The loss on one labelled example. Each label has another winner on the ballot."""
    return (params["x"] - label) ** 2


def published(federation: fb.Federation, label: int, runs: int) -> list[int]:
    """Run so many whole sites, and read each one's choice from its ballot's text."""
    choices = []
    for _ in range(runs):
        site = fb.Tuner(federation, "target")
        site.optimize(partial(squared_error, label), until=federation.initial)
        choices.append(json.loads(site.update(0).to_json())["choice"])
    return choices


def two_option_chance() -> Any:
    """Tell the truth as often as is right for two options, which costs ln 2 more."""
    real = response.respond
    return patch.object(
        response, "respond", lambda a, k, e: real(a, k, e + math.log(2))
    )


def one_false_answer() -> Any:
    """Tell the truth as often as is right, but otherwise always name the next one."""
    real = response.respond
    return patch.object(
        response, "respond", lambda a, k, e: (a + (real(a, k, e) != a)) % k
    )


# Each has the runs that it needs. A fault shows in fewer than a close bound takes.
BALLOT_CASES = {
    "one label changed": (nullcontext, 10_000),
    "the chance for two options": (two_option_chance, 3_000),
    "always the same false answer": (one_false_answer, 500),
}


def audit_ballots(
    fault: Callable[[], Any],
    runs: int,
    confidence: float = BALLOT_CONFIDENCE,
    draw: Callable[[fb.Federation, int, int], list[int]] = published,
) -> float:
    """Bound how much likelier a label makes its own winner than the other label does.

    The four intervals are Clopper and Pearson's, and share the chance of an error.
    """
    federation = fb.Federation(SPACE, SITES, 30, privacy=fb.Privacy(epsilon=EPSILON))
    xs = [each["x"] for each in federation.public_settings("target")]
    with fault():
        seen = [draw(federation, label, runs) for label in (0, 1)]
    tail, bounds = (1 - confidence) / 4, [0.0]
    for label, winner in enumerate([np.argmin(xs), np.argmax(xs)]):
        own, other = seen[label].count(winner), seen[1 - label].count(winner)
        if own and other < runs:
            least = beta.ppf(tail, own, runs - own + 1)
            bounds.append(math.log(least / beta.isf(tail, other + 1, runs - other)))
    return max(bounds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = ["ballots", *METHODS]
    parser.add_argument("--methods", nargs="+", choices=known, default=known)
    parser.add_argument(
        "--runs", type=int, help="for each side; by default 2,000, or 10,000 ballots"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    failed = False
    if "ballots" in options.methods:
        for label, (fault, runs) in BALLOT_CASES.items():
            bound = audit_ballots(fault, options.runs or runs)
            print(f"| ballots | {label} | {bound:.2f} |", flush=True)
            is_close = 0.9 * EPSILON <= bound <= EPSILON
            failed |= not is_close if fault is nullcontext else bound <= EPSILON
    for method in (each for each in options.methods if each in METHODS):
        for label, case in cases(method).items():
            bound = audit(method, case, options.runs or 2000)
            print(f"| {method} | {label} | {bound:.2f} |", flush=True)
            failed |= (bound > EPSILON) != case.is_weakened
    if failed:
        sys.exit(
            "the real parties' bound must be under 3, and for ballots over 2.7; the "
            "weakened ones' must be over 3"
        )


if __name__ == "__main__":
    main()
