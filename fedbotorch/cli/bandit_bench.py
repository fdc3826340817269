"""`fedbotorch bench bandit-...`: the experiments of the Gossip_UCB paper."""

import math
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Annotated

import typer

from fedbotorch.cli import output
from fedbotorch.cli.bandit_output import (
    Horizon,
    Instance,
    Policies,
    Results,
    Runs,
    cases,
    compare,
)
from fedbotorch.cli.options import Data, Epsilons, Plot, numbers, split

if TYPE_CHECKING:
    from matplotlib.axes import Axes

app = typer.Typer()

_EVERY_KIND = "elimination,gossip-ucb,fed-ucb,local-ucb,central-ucb"


@app.command("bandit-time")
def against_time(
    instance: Instance = "triangle",
    policies: Policies = _EVERY_KIND,
    epsilons: Epsilons = "1,inf",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Bandits: regret against time."""
    from fedbotorch.problems import bandit_instances as instances

    rewards, graph = instances.instance(instance)
    lineup = cases(policies, epsilons, graph)
    compare(instance, rewards, lineup, plot, as_json, horizon=horizon, runs=runs)


@app.command("bandit-graphs")
def against_connectivity(
    instance: Instance = "ring",
    graphs: Annotated[
        str, typer.Option(help="Shapes, with commas.")
    ] = "complete,sparse,star,ring,path",
    policies: Policies = "elimination,gossip-ucb",
    epsilons: Epsilons = "1",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Bandits: regret against the graph's connectivity, λ₂."""
    from fedbotorch.problems import bandit_instances as instances

    rewards, own = instances.instance(instance)
    lineup = [
        case._replace(graph=instances.graph(name, len(own)), note=f", {name}")
        for case in cases(policies, epsilons, own)
        for name in split(graphs)
    ]
    beside = partial(_sweep, "lambda2")
    options = {"horizon": horizon, "runs": runs}
    compare(instance, rewards, lineup, plot, as_json, beside=beside, **options)


@app.command("bandit-epsilon")
def against_epsilon(
    instance: Instance = "triangle",
    policies: Policies = "elimination,fed-ucb",
    epsilons: Epsilons = "0.1,1,2,5",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Bandits: regret against ε."""
    from fedbotorch.problems import bandit_instances as instances

    rewards, graph = instances.instance(instance)
    lineup, beside = cases(policies, epsilons, graph), partial(_sweep, "epsilon")
    options = {"horizon": horizon, "runs": runs}
    compare(instance, rewards, lineup, plot, as_json, beside=beside, **options)


@app.command("bandit-noise")
def tree_against_naive(
    instance: Instance = "triangle",
    epsilons: Epsilons = "1",
    widths: Annotated[
        str, typer.Option(help="Factors on the confidence width, with commas.")
    ] = "1,0.03",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Bandits: Fed_UCB's tree counter against noise on each reward."""
    from fedbotorch.problems import bandit_instances as instances

    rewards, graph = instances.instance(instance)
    lineup = [
        case._replace(width=width, note=f", width × {width:g}")
        for case in cases("fed-ucb,laplace-ucb,naive-ucb", epsilons, graph)
        for width in numbers("--widths", widths)
    ]
    compare(instance, rewards, lineup, plot, as_json, horizon=horizon, runs=runs)


@app.command("bandit-models", help="Bandits: har.npz's subjects choose a torch model.")
@app.command("bandit-stroke", help="Bandits: ist.npz's countries choose a treatment.")
@app.command("bandit-diabetes", help="Bandits: diabetes130.npz's wards choose a drug.")
def real_data(
    context: typer.Context,
    data: Data,
    policies: Policies = "elimination,gossip-ucb,fed-ucb,local-ucb",
    epsilons: Epsilons = "1,inf",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    from fedbotorch.problems import bandit_data
    from fedbotorch.problems import bandit_instances as instances
    from fedbotorch.problems.comparison import use_one_thread

    use_one_thread()
    name = str(context.info_name).removeprefix("bandit-")
    rewards = getattr(bandit_data, name)(data)
    lineup = cases(policies, epsilons, instances.graph("ring", len(rewards.sites)))
    compare(name, rewards, lineup, plot, as_json, horizon=horizon, runs=runs)


def _sweep(quantity: str, results: Results, ax: "Axes") -> None:
    """The final regret against λ₂ or ε, with a line for each policy."""
    from fedbotorch.problems.comparison import Estimate

    is_epsilon = quantity == "epsilon"
    lines: dict[str, list[tuple[float, float, float]]] = {}
    for result in results.values():
        point = getattr(result, quantity), *Estimate.of(result.curve[:, -1])
        if 0 < point[0] < math.inf or not is_epsilon:
            label = result.policy if is_epsilon else result._label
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
