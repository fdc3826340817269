"""`fedbotorch budget`: from sites, ε and δ to the noise, and back."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedbotorch.cli import output
from fedbotorch.cli.options import Secure
from fedbotorch.errors import ArgumentError
from fedbotorch.privacy.budget import DELTA, EPSILON, upper_bound

if TYPE_CHECKING:
    from fedbotorch.bench.planner import Outlook

_OUTLOOKS = {
    "clear-gain": "Expect a clear gain over tuning alone, if the sites are related.",
    "gain": "Expect a modest gain over tuning alone, if the sites are related.",
    "above-noise": "The noise is smaller than an update. Simulate to see the gain.",
    "nothing-shared": "Nothing is shared, so no privacy is spent.",
}
_WARNINGS = {
    "drowned": "the noise will drown the signal: expect little or no gain over "
    "tuning alone. Add sites or raise epsilon.",
    "no-privacy": output.NO_PRIVACY,
    "one-site": "one site has nobody to learn from, whatever the budget.",
}


def budget(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A federation file, whose values the options override. Without one, "
            "the plan is for the default method.",
        ),
    ] = None,
    sites: Annotated[int | None, typer.Option(help="The number of sites.")] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(
            help="Find the noise for this budget.", show_default=f"{EPSILON:g}"
        ),
    ] = None,
    noise_multiplier: Annotated[
        float | None, typer.Option(help="Find the cost of this noise instead.")
    ] = None,
    delta: Annotated[
        float | None,
        typer.Option(
            help="The chance that the promise fails.", show_default=f"{DELTA}"
        ),
    ] = None,
    secure: Secure = False,
    as_json: output.AsJson = False,
) -> None:
    """Plan the noise and its cost, and see whether federating will pay."""
    if file is None and sites is None:
        raise ArgumentError("give a federation file, or --sites")
    if epsilon is not None and noise_multiplier is not None:
        raise ArgumentError("give --epsilon or --noise-multiplier, not both")
    from fedbotorch.bench.planner import outlook, proposed

    changes: dict[str, Any] = {} if delta is None else {"delta": delta}
    if epsilon is not None or noise_multiplier is not None:
        changes |= {"epsilon": epsilon, "noise_multiplier": noise_multiplier}
    planned = outlook(proposed(file, sites, changes, secure))
    if as_json:
        output.print_data(asdict(planned))
    else:
        output.print_facts(_facts(planned))
        if planned.verdict in _OUTLOOKS:
            typer.echo(f"\n{_OUTLOOKS[planned.verdict]}")
    if planned.verdict in _WARNINGS:
        output.warn(_WARNINGS[planned.verdict])


def _facts(plan: "Outlook") -> dict[str, str]:
    facts = {
        "method": plan.method,
        "sites": f"{plan.sites:,}",
        "rounds": f"{plan.rounds}",
    }
    if plan.relative_noise is None:
        return facts | {"ε": upper_bound(plan.epsilon)}
    noise = f"{plan.relative_noise:.3g}"
    facts |= {
        "ε": f"{upper_bound(plan.epsilon)} at δ = {plan.delta:g} ({plan.accountant})",
        "replacement ε": f"{upper_bound(plan.replacement_epsilon)}, if a site's data "
        "is swapped for any other",
        "noise multiplier": f"{plan.noise_multiplier:.4g}",
        "sample rate": f"{plan.sample_rate:g}",
    }
    if plan.noise_factor != 1:
        facts["secure sum"] = (
            f"the holders add {plan.noise_factor:.4g} times that noise"
        )
    if plan.sites_for_gain is None:
        facts["noise in a broadcast"] = f"{noise} times the size of a clipped update"
    else:
        limit = f"{plan.relative_noise_limit:.3g}"
        facts["noise in the mean"] = f"{noise}; a gain needs at most {limit}"
    if plan.epsilon_for_gain is None:
        return facts
    needed = f"ε = {upper_bound(plan.epsilon_for_gain)}"
    if plan.epsilon_for_clear_gain is None:
        return facts | {"the two are equal at": needed}
    sites = f"{plan.sites_for_gain:,g} sites"
    return facts | {
        "a gain appears": f"from {needed} with these sites, or from {sites} at this ε",
        "a gain is clear": f"from ε = {upper_bound(plan.epsilon_for_clear_gain)}",
    }
