"""`fedbotorch bench bandit-...`: the experiments of the Gossip_UCB paper."""

from typing import Annotated

import typer

from fedbotorch.cli.bandit import Comparison, Horizon, Policies, Runs
from fedbotorch.cli.options import Data, Epsilons, Plot, numbers, split
from fedbotorch.cli.output import AsJson

app = typer.Typer()

Instance = Annotated[str, typer.Option(help="triangle, ring or fragile.")]
Graphs = Annotated[str, typer.Option(help="Shapes, with commas.")]
Widths = Annotated[
    str, typer.Option(help="Factors on the confidence width, with commas.")
]


@app.command(
    "bandit-epsilon",
    help="Bandits: regret against ε.",
    context_settings={
        "default_map": {"policies": "elimination,fed-ucb", "epsilons": "0.1,1,2,5"}
    },
)
@app.command("bandit-time", help="Bandits: regret against time.")
def against_time_or_epsilon(
    context: typer.Context,
    instance: Instance = "triangle",
    policies: Policies = "elimination,gossip-ucb,fed-ucb,local-ucb,central-ucb",
    epsilons: Epsilons = "1,inf",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    from fedbotorch.bandits import instances

    rewards, graph = instances.instance(instance)
    sweep = "epsilon" if context.info_name == "bandit-epsilon" else None
    comparison = Comparison(policies, epsilons, horizon, runs, plot, as_json)
    comparison.run(instance, rewards, sweep=sweep, graph=graph)


@app.command("bandit-graphs")
def against_connectivity(
    instance: Instance = "ring",
    graphs: Graphs = "complete,sparse,star,ring,path",
    policies: Policies = "elimination,gossip-ucb",
    epsilons: Epsilons = "1",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Bandits: regret against the graph's connectivity, λ₂."""
    from fedbotorch.bandits import instances

    rewards, own = instances.instance(instance)
    shapes = {f", {g}": {"graph": instances.graph(g, len(own))} for g in split(graphs)}
    comparison = Comparison(policies, epsilons, horizon, runs, plot, as_json)
    comparison.run(instance, rewards, shapes, sweep="lambda2")


@app.command("bandit-noise")
def tree_against_naive(
    instance: Instance = "triangle",
    epsilons: Epsilons = "1",
    widths: Widths = "1,0.03",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Bandits: Fed_UCB's tree counter against noise on each reward."""
    from fedbotorch.bandits import instances

    rewards, graph = instances.instance(instance)
    variants = {f", width × {w:g}": {"width": w} for w in numbers("--widths", widths)}
    policies = "fed-ucb,laplace-ucb,naive-ucb"
    comparison = Comparison(policies, epsilons, horizon, runs, plot, as_json)
    comparison.run(instance, rewards, variants, graph=graph)


_RESAMPLED = (
    " A pull draws one of the site's rows with replacement, so the run says nothing of "
    "any person's privacy, and no medical conclusion follows."
)


@app.command(
    "bandit-models",
    help="Bandits: har.npz's subjects choose a torch model.\n\nA reward is a correct "
    "prediction. The file has the arrays X, y, subject and uci_test, from Human "
    "Activity Recognition (Anguita, Ghio, Oneto, Parra and Reyes-Ortiz) in the UCI "
    "repository." + _RESAMPLED,
)
@app.command(
    "bandit-stroke",
    help="Bandits: ist.npz's countries choose a treatment.\n\nA reward is independence "
    "at six months. The file has the arrays country, arm and independent_6m (−1 is "
    "missing), from the International Stroke Trial database (Sandercock, Niewada and "
    "Członkowska, 2011)." + _RESAMPLED,
)
@app.command(
    "bandit-diabetes",
    help="Bandits: diabetes130.npz's wards choose a drug.\n\nA reward is no "
    "readmission. The file has the arrays medication (stays x drugs, 0 if not given), "
    "readmitted (0 is no) and specialty (0 is unknown), from Diabetes 130-US Hospitals "
    "(Strack et al., 2014) in the UCI repository." + _RESAMPLED,
)
def real_data(
    context: typer.Context,
    data: Data,
    policies: Policies = "elimination,gossip-ucb,fed-ucb,local-ucb",
    epsilons: Epsilons = "1,inf",
    horizon: Horizon = 100_000,
    runs: Runs = 20,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    import torch

    from fedbotorch.bandits import instances
    from fedbotorch.bench import bandits as datasets

    torch.set_num_threads(1)
    name = str(context.info_name).removeprefix("bandit-")
    rewards = getattr(datasets, name)(data)
    comparison = Comparison(policies, epsilons, horizon, runs, plot, as_json)
    comparison.run(name, rewards, graph=instances.graph("ring", len(rewards.sites)))
