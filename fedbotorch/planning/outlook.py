"""Works out a federation's noise, and whether sharing can still gain under it."""

import math
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import fedbotorch as fb
from fedbotorch import checks as check
from fedbotorch.federation import document
from fedbotorch.federation.arguments import checked_sites
from fedbotorch.formats import prefix_errors
from fedbotorch.privacy.guarantee import DELTA, EPSILON
from fedbotorch.secure.terms import stand_in
from fedbotorch.sharing import registry

# Sharing gains over tuning alone while noise_multiplier / sites is below the first
# limit, and gains clearly below the second. docs/choosing.md has the measurements.
GAIN_LIMIT, CLEAR_GAIN_LIMIT = 0.25, 0.1
MEASURED_RELEASES = 3


def proposed(
    file: Path | None, sites: int | None, changes: dict[str, Any], secure: bool = False
) -> fb.Federation:
    """Return the file's federation, or the default one, with some terms replaced.

    `changes` are fields of `Privacy`. `secure` adds a secure sum if the file has none.
    """
    # The default method's noise depends on neither the space nor the trials.
    space = fb.SearchSpace({"x": fb.Float(0, 1)})
    terms: dict[str, Any] = {"space": space, "trials": check.MAX_TRIALS}
    if file is not None:
        terms = document.read(file)
    if changes or file is None:
        stated = terms.get("privacy") or fb.Privacy(epsilon=EPSILON, delta=DELTA)
        terms["privacy"] = fb.Privacy(**asdict(stated) | changes)
    if sites is not None:
        terms["sites"] = check.integer("sites", sites, 1, check.MAX_SITES)
    listed = terms.get("secure")
    if (listed and sites is not None) or (secure and not listed):
        terms["sites"] = count = len(checked_sites(terms["sites"]))
        terms["secure"] = stand_in(count, listed)
    with prefix_errors(file) if file else nullcontext():
        return fb.Federation(**terms)


def outlook(federation: fb.Federation) -> dict[str, Any]:
    """Return what `budget --json` prints. docs/cli.md explains the keys."""
    privacy = federation.privacy
    is_noised = federation.noise_multiplier > 0
    found: dict[str, Any] = {
        "method": registry.name_of(federation.method),
        "sites": len(federation.sites),
        "rounds": len(federation.schedule),
        "sample_rate": federation.method.sample_rate if is_noised else 1.0,
        "noise_multiplier": federation.noise_multiplier,
        "epsilon": federation.cost(),
        "replacement_epsilon": federation.replacement_cost(),
        "delta": privacy and privacy.delta,
        "accountant": privacy and privacy.accountant,
        "verdict": "no-privacy" if federation.schedule else "nothing-shared",
        "noise_factor": federation.noise_factor,
        "relative_noise": None,
        "relative_noise_limit": None,
        "epsilon_for_gain": None,
        "epsilon_for_clear_gain": None,
        "sites_for_gain": None,
    }
    if not is_noised or math.isinf(found["epsilon"]):
        return found
    is_measured = isinstance(federation.method, fb.SharedGP | fb.SharedPrior)
    found |= (_by_measured_gain if is_measured else _by_size_of_update)(federation)
    if len(federation.sites) == 1:
        found["verdict"] = "one-site"
        found["epsilon_for_gain"] = found["epsilon_for_clear_gain"] = None
    return found


def _by_measured_gain(federation: fb.Federation) -> dict[str, Any]:
    """Compare the noise in the released mean with the measured limits."""
    multiplier = federation.noise_multiplier * federation.noise_factor
    noise = multiplier / len(federation.sites)
    # Sites average the releases, so with more releases each can be noisier.
    scale = math.sqrt(len(federation.schedule) / MEASURED_RELEASES)
    limit, clear = scale * GAIN_LIMIT, scale * CLEAR_GAIN_LIMIT
    verdict = "gain" if noise > clear else "clear-gain"
    return {
        "verdict": "drowned" if noise > limit else verdict,
        "relative_noise": noise,
        "relative_noise_limit": limit,
        # Dividing the noise by a factor costs as much as multiplying the sensitivity.
        "epsilon_for_gain": federation.cost(sensitivity=noise / limit),
        "epsilon_for_clear_gain": federation.cost(sensitivity=noise / clear),
        "sites_for_gain": max(2, math.ceil(min(multiplier / limit, 1e300))),
    }


def _by_size_of_update(federation: fb.Federation) -> dict[str, Any]:
    """Compare the norm of a vector's noise, in the worst round, with an update's."""
    noise = 0.0
    for round_ in federation.rounds:
        rule, (_, length) = round_.aggregation(), round_.shape
        # This is the norm of the sum if all sites send the same clipped update.
        signal = rule.update_norm * rule.weights.abs().sum(-1).max().item()
        norm = federation.noise_multiplier * rule.sensitivity * math.sqrt(length)
        noise = max(noise, norm / signal)
    return {
        "verdict": "drowned" if noise > 1 else "above-noise",
        "relative_noise": noise,
        "relative_noise_limit": 1.0,
        "epsilon_for_gain": federation.cost(sensitivity=noise),
    }
