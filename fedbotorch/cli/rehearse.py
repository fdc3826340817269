"""`fedbotorch rehearse`: the gain to expect, before any data is touched."""

import math
from pathlib import Path
from typing import Annotated

import typer

from fedbotorch.cli import output
from fedbotorch.cli.options import Secure, Workers


def rehearse(
    file: Annotated[Path, typer.Argument(help="A federation file.")],
    sites: Annotated[
        int | None, typer.Option(help="Try another number of sites.")
    ] = None,
    epsilon: Annotated[float | None, typer.Option(help="Try another budget.")] = None,
    secure: Secure = False,
    seeds: Annotated[int, typer.Option(min=2, help="Runs of each kind.")] = 12,
    workers: Workers = 1,
    as_json: output.AsJson = False,
) -> None:
    """Run a federation on made-up sites, to see what sharing would gain."""
    from fedbotorch.bench import rehearsal
    from fedbotorch.bench.planner import proposed

    changes = {} if epsilon is None else {"epsilon": epsilon, "noise_multiplier": None}
    federation = proposed(file, sites, changes, secure)
    rehearsal.check_rehearsable(federation)
    if len(federation.plan.goal.needed) > 1:
        output.note("The made-up sites have one objective and no limits.")
    with output.progress_bars() as bars:
        gains = rehearsal.rehearse(federation, seeds, workers=workers, bars=bars)
    if as_json:
        rows = {
            relation: {
                "correlation": rehearsal.RELATIONS[relation],
                "gain": gain.mean,
                "standard_error": gain.error,
            }
            for relation, gain in gains.items()
        }
        output.print_data({"seeds": seeds, "relations": rows})
        return
    output.print_table(
        f"The regret that sharing saves: mean{output.spread(seeds, 'seed')}",
        ["sites", "correlation", "gain over tuning alone"],
        [
            [relation, f"{rehearsal.RELATIONS[relation]:g}", _percent(*gain)]
            for relation, gain in gains.items()
        ],
    )
    typer.echo("A real problem can gain much more, or nothing: see docs/training.md.")


def _percent(gain: float, error: float) -> str:
    if not math.isfinite(gain):
        return "none: tuning alone finds the best"
    return f"{gain:+.0%} ± {100 * error:.0f}"
