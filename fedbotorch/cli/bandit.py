"""`fedbotorch bandit`: simulate sites that gossip, on an instance or on a log."""

from pathlib import Path
from typing import Annotated

import typer

from fedbotorch import checks as check
from fedbotorch.cli import bandit_output as shared
from fedbotorch.cli import output
from fedbotorch.cli.options import Epsilons, Plot


def bandit(
    rewards: Annotated[
        str,
        typer.Argument(
            help="A CSV file of site, arm and reward; or triangle, ring or fragile."
        ),
    ] = "triangle",
    policies: shared.Policies = "elimination,gossip-ucb,fed-ucb,local-ucb",
    epsilons: Epsilons = "1",
    graph: Annotated[
        str | None,
        typer.Option(
            help="complete (the default for a CSV), sparse, star, ring or path."
        ),
    ] = None,
    horizon: shared.Horizon = 20_000,
    runs: shared.Runs = 10,
    seed: Annotated[int, typer.Option(help="Keys all that is random.")] = 0,
    loss: Annotated[float, typer.Option(help="The share of exchanges lost.")] = 0.0,
    death: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE:STEP", help="Let this site die after this step."),
    ] = None,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Simulate sites with no server that look for the arm that is best for all."""
    import networkx as nx

    from fedbotorch.bandits import Rewards
    from fedbotorch.bench.bandits import instances

    if rewards in instances.INSTANCES or not (
        Path(rewards).suffix or Path(rewards).exists()
    ):
        name = check.one_of("REWARDS, if not a file,", rewards, instances.INSTANCES)
        source, network = instances.instance(name)
    else:
        source, graph = Rewards.from_csv(rewards), graph or "complete"
    if graph:
        shape = instances.graph(graph, len(source.sites))
        network = nx.relabel_nodes(shape, dict(enumerate(source.sites)))
    shared.compare(
        Path(rewards).name,
        source,
        shared.cases(policies, epsilons, network),
        plot,
        as_json,
        horizon=horizon,
        runs=runs,
        seed=seed,
        loss=loss,
        deaths=dict(map(_death, death or ())),
    )


def _death(text: str) -> tuple[str, int]:
    site, colon, step = text.rpartition(":")
    if not colon or not step.isdecimal():
        check.refuse("--death", "SITE:STEP, such as 2:300", text)
    return site, int(step)
