"""Plots the prior that ballots or broadcasts give, along one parameter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.federation import Federation
from fedbotorch.messages import Ballot, Broadcast
from fedbotorch.plots import drawing
from fedbotorch.space import Choice, Int, SearchSpace
from fedbotorch.space.encoded import reference_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 65
# A number with at most this many values gets a dot on each.
_FEW = 16


@on_cpu
def prior(
    federation: Federation,
    broadcasts: Sequence[Broadcast | Ballot],
    parameter: str,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the broadcasts' prior along one parameter, averaged over all the others.

    A number is a line, in its own units and scale. A `Choice` has a dot for each
    option. Higher is better whatever the federation's direction, and a flat picture
    means that the broadcasts say little. Before any vote, ballots slightly favour the
    middle of a range. To compare parameters, share the y axis.

    Args:
        federation: A federation whose method gives a prior, as ballots do.
        broadcasts: Its broadcasts so far, from a result, a server or a tuner, or the
            ballots on its board.
        parameter: A name in the federation's space.
        ax: Where to draw. The default is a new figure.
    """
    space = check.instance("federation", federation, Federation).space
    declared = space.parameters[check.one_of("parameter", parameter, space.parameters)]
    values = _values(space, parameter)
    heights = _averages(federation.prior(broadcasts), space, parameter, values)
    ax = drawing.axes(ax)
    if isinstance(declared, Choice):
        ax.plot(heights, "o")
        ax.set_xticks(range(len(values)), [drawing.literal(v) for v in values])
        ax.set_xlim(-0.5, len(values) - 0.5)
        ax.tick_params("x", labelrotation=90 if len(values) > 4 else 0)
    else:
        ax.plot(values, heights, "o-" if len(values) <= _FEW else "-")
        if declared.log:
            drawing.log_axis(ax, declared.high / declared.low)
        elif isinstance(declared, Int):
            ax.locator_params("x", integer=True)
    ax.set(xlabel=drawing.literal(parameter), ylabel="shared prior\n(higher is better)")
    ax.grid(alpha=0.3)
    return ax


def _values(space: SearchSpace, name: str) -> list[Any]:
    """Return, in order, values of the parameter that a site can try."""
    declared, listed = space.parameters[name], space.candidates
    if isinstance(declared, Choice):
        return list(declared.options)
    units = torch.linspace(0, 1, _POINTS, dtype=torch.float64)
    if listed is None:
        return sorted(set(space.axes[name].decode(units[:, None])))
    values = sorted({entry[name] for entry in listed if name in entry})
    check.integer(f"the number of candidates that have {name!r}", len(values), 1)
    return [values[i] for i in (units * (len(values) - 1)).round().long().unique()]


def _averages(
    function: torch.nn.Module, space: SearchSpace, name: str, values: list[Any]
) -> list[float]:
    """Average `function` over the points that have `name`, fixed at each value."""
    domain, averages = space.domain, []
    columns = domain.columns[list(space.parameters).index(name)]
    X = reference_points(domain)
    X = X[domain.active(X)[:, columns.start] > 0]
    is_parent = any(name in needs for needs in space.needs.values())
    for encoded in space.axes[name].encode(values):
        # Each option of a parent brings its own parameters.
        held = X[(X[:, columns] == encoded).all(-1)] if is_parent else X.clone()
        held[:, columns] = encoded
        averages.append(function(held).mean().item() if len(held) else torch.nan)
    return averages
