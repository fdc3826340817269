"""Plots of federated bandits."""

import math
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import TYPE_CHECKING

import networkx as nx

from fedbotorch import checks as check
from fedbotorch.bandits import BanditResult
from fedbotorch.bandits.settings import Topology
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError
from fedbotorch.plots import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE_STYLES = ("-", "--", "-.", ":")


@on_cpu
def regret(
    results: BanditResult | Iterable[BanditResult] | Mapping[str, BanditResult],
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot regret against time, in a band of one standard error over runs.

    Both axes are logarithmic if the results differ more than tenfold.

    Args:
        results: One result, several, or a mapping from labels to results.
        ax: Where to draw. The default is a new figure.
    """
    if isinstance(results, Mapping):
        labelled = list(results.items())
    else:
        several = [results] if isinstance(results, BanditResult) else results
        labelled = [("", each) for each in check.ordered("results", several)]
    check.integer("the number of results", len(labelled), 1)
    for _, result in labelled:
        if check.instance("each result", result, BanditResult).curve.isnan().any():
            raise ArgumentError(
                "regret is unknown: give Rewards.from_function its means"
            )
    ax, finals = drawing.axes(ax), []
    for number, (label, result) in enumerate(labelled):
        steps, curve = result.steps.cpu().numpy(), result.curve.cpu().numpy()
        (mean, error), style = drawing.estimate(curve), _LINE_STYLES[number % 4]
        (line,) = ax.plot(steps, mean, style, label=str(label) or result.label)
        if len(curve) > 1:
            band = steps, mean - error, mean + error
            ax.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
        finals.append(mean[-1])
    ax.set(xlabel="pulls by each site", ylabel="regret of each site (lower is better)")
    last = max(int(result.steps[-1]) for _, result in labelled)
    if max(finals) > 10 * min(finals) > 0:
        ax.set(xscale="log", yscale="log", xlim=(last / 1000, last))
        ax.set_ylim(min(finals) / 20, max(finals) * 2)
    else:
        ax.set(xlim=(0, last), ylim=(0, None))
    ax.grid(alpha=0.3)
    ax.legend(fontsize="small")
    return ax


def gossip_graph(graph: nx.Graph, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the gossip graph with its λ₂. The nearer that is to 1, the slower it mixes.

    Args:
        graph: As for `bandits.simulate`.
        ax: Where to draw. The default is a new figure.
    """
    topology, ax = Topology(graph), drawing.axes(ax)
    simple, size = topology.graph, len(topology.sites)
    is_small = size <= 30
    layout = nx.kamada_kawai_layout if 2 < size <= 200 else nx.circular_layout
    places = layout(simple)
    nx.draw_networkx_edges(
        simple, places, ax=ax, alpha=0.4, width=1 if is_small else 0.3
    )
    dot = 400 if is_small else 15
    nx.draw_networkx_nodes(simple, places, ax=ax, node_size=dot, node_color="#9ecae1")
    if is_small:
        names = dict(enumerate(map(drawing.literal, topology.sites)))
        nx.draw_networkx_labels(
            simple, places, names, ax=ax, font_size=9, clip_on=False
        )
    title = f"{size:,} sites, {simple.size():,} edges, λ₂ = {topology.lambda2:.4f}"
    ax.set(title=title, aspect="equal", adjustable="datalim")
    ax.margins(0.1)
    ax.set_axis_off()
    return ax


def final_regret(results: Iterable[BanditResult], quantity: str, ax: "Axes") -> None:
    """Plot the final regret against "lambda2" or "epsilon", with a line per policy."""
    is_epsilon = quantity == "epsilon"
    lines: dict[str, list[tuple[float, float, float]]] = {}
    for result in results:
        mean, error = drawing.estimate(result.curve[:, -1].numpy())
        point = getattr(result, quantity), float(mean), float(error)
        if 0 < point[0] < math.inf or not is_epsilon:
            label = result.policy if is_epsilon else result.label
            lines.setdefault(label, []).append(point)
    for (label, points), marker in zip(lines.items(), cycle("os^vD"), strict=False):
        x, means, errors = zip(*sorted(points), strict=True)
        ax.errorbar(x, means, errors, marker=marker, color="0.25", label=label)
    if lines:
        ax.set_yscale("log")
        ax.legend(fontsize="small")
    if lines and is_epsilon:
        ticks = sorted({point[0] for points in lines.values() for point in points})
        ax.set_xscale("log")
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.set_xticks([], minor=True)
    xlabel = "ε (left is more private)" if is_epsilon else "λ₂ (left mixes faster)"
    ax.set(xlabel=xlabel, ylabel="final regret")
    ax.grid(alpha=0.3)
