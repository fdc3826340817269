"""What a federation's budget buys: its noise, and whether the signal survives it."""

import math
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fedbotorch import checks as check
from fedbotorch.federation import Federation, document
from fedbotorch.federation.plan import Plan
from fedbotorch.federation.terms import checked_sites, noise_factor
from fedbotorch.formats import naming
from fedbotorch.methods import SharedGP, SharedPrior, registry
from fedbotorch.privacy.budget import DELTA, EPSILON, Privacy
from fedbotorch.secure.terms import stand_in
from fedbotorch.space import Float, SearchSpace


class Gain(NamedTuple):
    """How much noise a method can bear, as noise_multiplier / sites in each release.

    Attributes:
        appears: With more noise than this, it gains nothing over tuning alone.
        clear: With less than this, the gain is clear.
        releases: The number of releases at which both were measured.
    """

    appears: float
    clear: float
    releases: int


# docs/choosing.md has the measurements.
SHARED_GAIN = Gain(appears=0.25, clear=0.1, releases=3)


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """The keys of `budget --json`, which docs/cli.md explains."""

    method: str
    sites: int
    rounds: int
    sample_rate: float
    noise_multiplier: float
    epsilon: float
    replacement_epsilon: float
    delta: float | None
    accountant: str | None
    verdict: str
    noise_factor: float
    relative_noise: float | None = None
    relative_noise_limit: float | None = None
    epsilon_for_gain: float | None = None
    epsilon_for_clear_gain: float | None = None
    sites_for_gain: int | None = None


def proposed(
    file: Path | None, sites: int | None, changes: dict[str, Any], secure: bool = False
) -> Federation:
    """A file's federation, or the default one, with other sites or `Privacy` fields.

    With `secure`, it has a secure sum even if the file does not.
    """
    terms: dict[str, Any]
    if file is None:
        # The default method's noise depends on neither the space nor the trials.
        terms = {"space": SearchSpace({"x": Float(0, 1)}), "trials": check.MAX_TRIALS}
    else:
        terms = document.read(file)
    if changes or file is None:
        stated = terms.get("privacy") or Privacy(epsilon=EPSILON, delta=DELTA)
        terms["privacy"] = Privacy(**asdict(stated) | changes)
    if sites is not None:
        terms["sites"] = check.integer("sites", sites, 1, check.MAX_SITES)
    listed = terms.get("secure")
    if (listed and sites is not None) or (secure and not listed):
        terms["sites"] = count = len(checked_sites(terms["sites"]))
        terms["secure"] = stand_in(count, listed)
    with naming(file) if file else nullcontext():
        return Federation(**terms)


def outlook(federation: Federation) -> Outlook:
    plan, privacy = federation.plan, federation.privacy
    is_noised = federation.noise_multiplier > 0
    costs = Outlook(
        method=registry.name_of(federation.method),
        sites=len(federation.sites),
        rounds=len(plan.rounds),
        sample_rate=federation.method.sample_rate if is_noised else 1.0,
        noise_multiplier=federation.noise_multiplier,
        epsilon=plan.cost(),
        replacement_epsilon=plan.replacement_cost(),
        delta=None if privacy is None else privacy.delta,
        accountant=None if privacy is None else privacy.accountant,
        verdict="no-privacy" if plan.rounds else "nothing-shared",
        noise_factor=noise_factor(federation),
    )
    if not is_noised or math.isinf(costs.epsilon):
        return costs
    if isinstance(federation.method, SharedGP | SharedPrior):
        judged = _by_measured_gain(plan, costs, SHARED_GAIN)
    else:
        judged = _by_size_of_update(plan, costs)
    if costs.sites > 1:
        return judged
    return replace(
        judged, verdict="one-site", epsilon_for_gain=None, epsilon_for_clear_gain=None
    )


def _by_measured_gain(plan: Plan, costs: Outlook, gain: Gain) -> Outlook:
    multiplier = plan.campaign.noise_multiplier
    noise = multiplier / costs.sites
    # Sites average the releases, so each of more releases can bear more noise.
    scale = math.sqrt(costs.rounds / gain.releases)
    limit, clear = scale * gain.appears, scale * gain.clear
    verdict = "gain" if noise > clear else "clear-gain"
    return replace(
        costs,
        verdict="drowned" if noise > limit else verdict,
        relative_noise=noise,
        relative_noise_limit=limit,
        epsilon_for_gain=_cost_with_noise_cut(plan, noise / limit),
        epsilon_for_clear_gain=_cost_with_noise_cut(plan, noise / clear),
        sites_for_gain=max(2, math.ceil(min(multiplier / limit, 1e300))),
    )


def _by_size_of_update(plan: Plan, costs: Outlook) -> Outlook:
    """Compare the norm of a vector's noise, in the worst round, with an update's."""
    noise = 0.0
    for round_ in plan.rounds:
        rule, (_, length) = round_.aggregation(), round_.shape
        # If all sites sent the same clipped update. Weights usually sum to 1.
        signal = rule.update_norm * rule.weights.abs().sum(-1).max().item()
        norm = costs.noise_multiplier * rule.sensitivity * math.sqrt(length)
        noise = max(noise, norm / signal)
    return replace(
        costs,
        verdict="drowned" if noise > 1 else "above-noise",
        relative_noise=noise,
        relative_noise_limit=1.0,
        epsilon_for_gain=_cost_with_noise_cut(plan, noise),
    )


def _cost_with_noise_cut(plan: Plan, divisor: float) -> float:
    """Dividing the noise costs what multiplying the sensitivity does."""
    return plan.cost(sensitivity=divisor)
