"""What a federation's budget buys: its noise, and whether the signal survives it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from fedbotorch.federation import Federation
from fedbotorch.methods import SharedPrior, registry
from fedbotorch.privacy.budget import Charge, spent


class Gain(NamedTuple):
    """The most noise_multiplier / sites, in each of so many releases, for a gain."""

    appears: float
    clear: float
    releases: int


# docs/choosing.md has the measurements.
SHARED_PRIOR_GAIN = Gain(appears=0.25, clear=0.1, releases=3)


@dataclass(frozen=True, kw_only=True)
class Plan:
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
    relative_noise: float | None = None
    relative_noise_limit: float | None = None
    epsilon_for_gain: float | None = None
    epsilon_for_clear_gain: float | None = None
    sites_for_gain: int | None = None


def cost(
    federation: Federation, releases: int | None = None, *, noise_factor: float = 1.0
) -> float:
    """The ε of so many releases, by default all, with the noise scaled by a factor."""
    noise = federation.noise_multiplier * noise_factor
    count = len(federation.schedule) if releases is None else releases
    charge = Charge(noise, federation.method.sample_rate)
    return spent(federation.privacy, [charge] * count)


def plan(federation: Federation) -> Plan:
    privacy, is_noised = federation.privacy, federation.noise_multiplier > 0
    costs = Plan(
        method=registry.name_of(federation.method),
        sites=len(federation.sites),
        rounds=len(federation.schedule),
        sample_rate=federation.method.sample_rate if is_noised else 1.0,
        noise_multiplier=federation.noise_multiplier,
        epsilon=cost(federation),
        replacement_epsilon=cost(federation, noise_factor=0.5),
        delta=None if privacy is None else privacy.delta,
        accountant=None if privacy is None else privacy.accountant,
        verdict="no-privacy" if federation.schedule else "nothing-shared",
    )
    if not is_noised or math.isinf(costs.epsilon):
        return costs
    if isinstance(federation.method, SharedPrior):
        judged = _by_measured_gain(federation, costs)
    else:
        judged = _by_size_of_update(federation, costs)
    if costs.sites > 1:
        return judged
    return replace(
        judged, verdict="one-site", epsilon_for_gain=None, epsilon_for_clear_gain=None
    )


def _by_measured_gain(federation: Federation, costs: Plan) -> Plan:
    noise = costs.noise_multiplier / costs.sites
    # Sites average the releases, so each of more releases can bear more noise.
    scale = math.sqrt(costs.rounds / SHARED_PRIOR_GAIN.releases)
    limit, clear = scale * SHARED_PRIOR_GAIN.appears, scale * SHARED_PRIOR_GAIN.clear
    return replace(
        costs,
        verdict="drowned"
        if noise > limit
        else "gain"
        if noise > clear
        else "clear-gain",
        relative_noise=noise,
        relative_noise_limit=limit,
        epsilon_for_gain=cost(federation, noise_factor=limit / noise),
        epsilon_for_clear_gain=cost(federation, noise_factor=clear / noise),
        sites_for_gain=max(2, math.ceil(min(costs.noise_multiplier / limit, 1e300))),
    )


def _by_size_of_update(federation: Federation, costs: Plan) -> Plan:
    """Compare the norm of a vector's noise, in the worst round, with an update's."""
    _, length = federation._broadcast_shape
    noise = 0.0
    for each in map(federation._aggregation, range(costs.rounds)):
        # If all sites sent the same clipped update. Weights usually sum to 1.
        signal = each.update_norm * each.weights.abs().sum(-1).max().item()
        norm = costs.noise_multiplier * each.sensitivity * math.sqrt(length)
        noise = max(noise, norm / signal)
    return replace(
        costs,
        verdict="drowned" if noise > 1 else "above-noise",
        relative_noise=noise,
        relative_noise_limit=1.0,
        epsilon_for_gain=cost(federation, noise_factor=1 / noise),
    )
