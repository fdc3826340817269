"""The pictures of the bandits' benchmarks."""

import math
from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

import networkx as nx
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedbotorch.bandits import BanditResult
from fedbotorch.bench.comparison import Estimate
from fedbotorch.plots.bandits import gossip_graph, regret

Results = Mapping[str, BanditResult]


def save(
    path: Path, title: str, results: Results, graph: nx.Graph, sweep: str | None
) -> None:
    """Regret against time, beside the graph or a `sweep` of "lambda2" or "epsilon"."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    regret(results, ax=left).set_title(title, parse_math=False)
    if sweep:
        _sweep(sweep, results, right)
    else:
        gossip_graph(graph, ax=right)
    figure.savefig(path, dpi=130)


def _sweep(quantity: str, results: Results, ax: Axes) -> None:
    """The final regret against λ₂ or ε, with a line for each policy."""
    is_epsilon = quantity == "epsilon"
    lines: dict[str, list[tuple[float, float, float]]] = {}
    for result in results.values():
        point = getattr(result, quantity), *Estimate.of(result.curve[:, -1])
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
    ax.set_xlabel(
        "ε (left is more private)" if is_epsilon else "λ₂ (left mixes faster)"
    )
    ax.set_ylabel("final regret")
    ax.grid(alpha=0.3)
