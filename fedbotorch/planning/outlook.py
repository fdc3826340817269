"""Works out what a federation's privacy costs, and whether sharing can still gain."""

import math
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import fedbotorch as fb
from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import document
from fedbotorch.federation.arguments import checked_sites, default_method
from fedbotorch.formats import prefix_errors
from fedbotorch.privacy.guarantee import DELTA, EPSILON, REPLACEMENT
from fedbotorch.privacy.response import best_guess, kept_chance, truth_chance
from fedbotorch.secure.terms import stand_in
from fedbotorch.sharing import registry

# Sharing gains over tuning alone while noise_multiplier / sites is below the first
# limit, and gains clearly below the second. On the tables, the shared GP had 0.70 of
# the regret of tuning alone at 0.08, 0.83 at 0.2, and 1.00 at 1.6 (`bench tables`).
GAIN_LIMIT, CLEAR_GAIN_LIMIT = 0.25, 0.1
MEASURED_RELEASES = 3
# Ballots meet the same two limits once they are worth this many votes without noise.
VOTES_FOR_GAIN, VOTES_FOR_CLEAR_GAIN = 1.5, 6.0


def proposed(
    file: Path | None,
    sites: int | None,
    changes: dict[str, Any],
    secure: bool = False,
    method: str | None = None,
) -> fb.Federation:
    """Return the file's federation, or the default one, with some terms replaced.

    `changes` are fields of `Privacy`. `secure` adds a secure sum if the file has none.
    Ballots give way to the shared GP if only a noised sum has what is asked for.
    """
    # The default methods' noise depends on neither the space nor the trials.
    space = fb.SearchSpace({"x": fb.Float(0, 1)})
    terms: dict[str, Any] = {"space": space, "trials": check.MAX_TRIALS}
    if file is not None:
        terms = document.read(file)
    if changes or file is None:
        stated = terms.get("privacy") or fb.Privacy(epsilon=EPSILON)
        terms["privacy"] = fb.Privacy(**asdict(stated) | changes)
    needs_sum = secure or changes.get("noise_multiplier") is not None
    _choose_method(
        terms, method, needs_sum, may_add_delta=file is None or bool(changes)
    )
    if sites is not None:
        terms["sites"] = check.integer("sites", sites, 1, check.MAX_SITES)
        terms["keys"] = None
    listed = terms.get("secure")
    if (listed and sites is not None) or (secure and not listed):
        terms["sites"] = count = len(checked_sites(terms["sites"]))
        terms["secure"] = stand_in(count, listed)
    with prefix_errors(file) if file else nullcontext():
        return fb.Federation(**terms)


def _choose_method(
    terms: dict[str, Any], name: str | None, needs_sum: bool, may_add_delta: bool
) -> None:
    """Give the terms another method if one is asked for, and the δ that it needs."""
    usual = default_method(*map(terms.get, ("privacy", "secure", "schedule")))
    method = stated = registry.resolve(terms.get("method") or usual)
    if name is not None and name != registry.name_of(stated):
        method = registry.resolve(name)
    if needs_sum and isinstance(method, fb.Ballots):
        if name is not None:
            raise ArgumentError("ballots have no noise multiplier and no secure sum")
        method = fb.SharedGP()
    terms["method"] = method
    if method is not stated:
        terms |= dict.fromkeys(("initial", "schedule", "keys"))
    if isinstance(method, fb.Ballots):
        return
    privacy = terms.get("privacy")
    if privacy and privacy.delta is None and (may_add_delta or method is not stated):
        terms["privacy"] = replace(privacy, delta=DELTA)


def outlook(federation: fb.Federation, site: str | None = None) -> dict[str, Any]:
    """Return what `budget --json` prints. Its `--help` explains the keys."""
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
        "options": None,
        "truth_chance": None,
        "best_guess": None,
        "best_method": None,
        "public_settings": None,
    }
    has_ballots = federation.has_ballots and bool(federation.rounds)
    is_common = has_ballots and federation.ballot_round.method.common
    if has_ballots:
        found["options"] = federation.ballot_round.options
    if site is not None or is_common:
        voter = federation.sites[0] if site is None else site
        found["public_settings"] = federation.public_settings(voter)
    if not federation.rounds or math.isinf(found["epsilon"]):
        return found
    if has_ballots:
        found |= _by_worth_of_votes(federation)
    else:
        is_measured = isinstance(federation.method, fb.SharedGP | fb.SharedPrior)
        found |= (_by_measured_gain if is_measured else _by_size_of_update)(federation)
    if is_common or len(federation.sites) == 1:
        found["verdict"] = "common" if is_common else "one-site"
        found["epsilon_for_gain"] = found["epsilon_for_clear_gain"] = None
    else:
        found["best_method"] = best_method(found["sites"], found["replacement_epsilon"])
    return found


def best_method(sites: int, epsilon: float) -> str:
    """Name the better method at an ε for replaced data.

    Ballots were measured to gain more, unless only the shared GP meets one of the
    limits. That takes hundreds of sites and a small ε.
    """
    worth = sites * kept_chance(epsilon, fb.Ballots.default_initial) ** 2
    for votes, noise in [
        (VOTES_FOR_CLEAR_GAIN, CLEAR_GAIN_LIMIT),
        (VOTES_FOR_GAIN, GAIN_LIMIT),
    ]:
        if worth >= votes:
            break
        multiplier = noise * sites / REPLACEMENT
        if epsilon >= fb.privacy.epsilon(
            multiplier, 1.0, MEASURED_RELEASES, DELTA, accountant="exact"
        ):
            return "shared-gp"
    return "ballots"


def as_chance(chance: float) -> str:
    """Format a chance, so that rounding never makes it a certainty."""
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _by_worth_of_votes(federation: fb.Federation) -> dict[str, Any]:
    """Compare the votes, discounted for their noise, with the measured limits."""
    round_, sites = federation.ballot_round, len(federation.sites)
    epsilon, options = round_.epsilon, round_.options
    signal = kept_chance(epsilon, options)
    worth = sites * signal**2

    def epsilon_for(votes: float) -> float | None:
        if (needed := math.sqrt(votes / sites)) >= 1:
            return None
        return math.log((1 + (options - 1) * needed) / (1 - needed))

    verdict = "gain" if worth < VOTES_FOR_CLEAR_GAIN else "clear-gain"
    return {
        "verdict": "drowned" if worth < VOTES_FOR_GAIN else verdict,
        "truth_chance": truth_chance(epsilon, options),
        "best_guess": best_guess(epsilon),
        "epsilon_for_gain": epsilon_for(VOTES_FOR_GAIN),
        "epsilon_for_clear_gain": epsilon_for(VOTES_FOR_CLEAR_GAIN),
        "sites_for_gain": math.ceil(VOTES_FOR_GAIN / max(signal**2, 1e-300)),
    }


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
