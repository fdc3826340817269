"""`fedbotorch bench bandit-...`: the experiments of the Gossip_UCB paper."""

from typing import Annotated

import typer

from fedbotorch.cli import output
from fedbotorch.cli.bandit_output import (
    Horizon,
    Instance,
    Policies,
    Runs,
    cases,
    compare,
)
from fedbotorch.cli.options import Data, Epsilons, Plot, numbers, split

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
    from fedbotorch.bench.bandits import instances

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
    from fedbotorch.bench.bandits import instances

    rewards, own = instances.instance(instance)
    lineup = [
        case._replace(graph=instances.graph(name, len(own)), note=f", {name}")
        for case in cases(policies, epsilons, own)
        for name in split(graphs)
    ]
    compare(
        instance, rewards, lineup, plot, as_json, "lambda2", horizon=horizon, runs=runs
    )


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
    from fedbotorch.bench.bandits import instances

    rewards, graph = instances.instance(instance)
    lineup = cases(policies, epsilons, graph)
    compare(
        instance, rewards, lineup, plot, as_json, "epsilon", horizon=horizon, runs=runs
    )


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
    from fedbotorch.bench.bandits import instances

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
    from fedbotorch.bench.bandits import datasets, instances
    from fedbotorch.bench.comparison import use_one_thread

    use_one_thread()
    name = str(context.info_name).removeprefix("bandit-")
    rewards = getattr(datasets, name)(data)
    lineup = cases(policies, epsilons, instances.graph("ring", len(rewards.sites)))
    compare(name, rewards, lineup, plot, as_json, horizon=horizon, runs=runs)
