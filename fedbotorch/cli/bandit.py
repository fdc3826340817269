"""`fedbotorch bandit`: compare bandit policies on an instance or on logged rewards."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedbotorch import checks as check
from fedbotorch.cli import output
from fedbotorch.cli.options import Epsilons, Plot, check_plot, numbers, split
from fedbotorch.formats.export import save_figure

if TYPE_CHECKING:
    from fedbotorch.bandits import BanditResult, Rewards

Horizon = Annotated[int, typer.Option(help="Pulls by each site.")]
Runs = Annotated[int, typer.Option(min=1, help="Repeats of each policy.")]
Policies = Annotated[
    str,
    typer.Option(
        "--policy",
        help="With commas: elimination, gossip-ucb, fed-ucb, laplace-ucb, naive-ucb, "
        "local-ucb, central-ucb.",
    ),
]
Results = dict[str, "BanditResult"]


def bandit(
    rewards: Annotated[
        str,
        typer.Argument(
            help="A CSV file of site, arm and reward; or triangle, ring or fragile."
        ),
    ] = "triangle",
    policies: Policies = "elimination,gossip-ucb,fed-ucb,local-ucb",
    epsilons: Epsilons = "1",
    graph: Annotated[
        str | None,
        typer.Option(
            help="complete (the default for a CSV), sparse, star, ring or path."
        ),
    ] = None,
    horizon: Horizon = 20_000,
    runs: Runs = 10,
    seed: Annotated[int, typer.Option(help="The seed of all random draws.")] = 0,
    loss: Annotated[float, typer.Option(help="The share of exchanges lost.")] = 0.0,
    death: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE:STEP", help="Let this site die after this step."),
    ] = None,
    lead: Annotated[
        int | None,
        typer.Option(
            help="Let elimination prove the best arm, at some cost in regret. It pulls "
            "a waiting rival once the leader has this many times its pulls. Try 30."
        ),
    ] = None,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Simulate sites with no server that look for the arm that is best for all."""
    import networkx as nx

    from fedbotorch.bandits import Rewards, instances

    path = Path(rewards)
    if rewards in instances.INSTANCES or not (path.suffix or path.exists()):
        name = check.one_of("REWARDS, if not a file,", rewards, instances.INSTANCES)
        source, network = instances.instance(name)
    else:
        source, graph = Rewards.from_csv(rewards), graph or "complete"
    if graph:
        shape = instances.graph(graph, len(source.sites))
        network = nx.relabel_nodes(shape, dict(enumerate(source.sites)))
    deaths = dict(map(_death, death or ()))
    if lead is not None and "elimination" not in split(policies):
        check.refuse("--policy, with --lead,", "a list with elimination", policies)
    Comparison(policies, epsilons, horizon, runs, plot, as_json, lead).run(
        path.name, source, graph=network, seed=seed, loss=loss, deaths=deaths
    )


def _death(text: str) -> tuple[str, int]:
    site, colon, step = text.rpartition(":")
    if not colon or not step.isdecimal():
        check.refuse("--death", "SITE:STEP, such as 2:300", text)
    return site, int(step)


@dataclass
class Comparison:
    """Runs each policy at each ε, and prints and plots the results."""

    policies: str
    epsilons: str
    horizon: int
    runs: int
    plot: Path | None
    as_json: bool
    lead: int | None = None

    def run(
        self,
        title: str,
        rewards: "Rewards",
        variants: dict[str, dict[str, Any]] | None = None,
        sweep: str | None = None,
        **options: Any,
    ) -> None:
        """Run the comparison, and pass `options` on to `bandits.simulate`.

        Args:
            variants: Each policy runs with each of these changes to `options`, and the
                change's name is added to its label.
            sweep: Plot the final regret against this quantity, in place of the graph.
        """
        import torch

        from fedbotorch.bandits import simulate

        torch.set_num_threads(1)
        check_plot(self.plot)
        options |= {"horizon": self.horizon, "runs": self.runs}
        # Each case first runs for a few steps, so that a wrong one is refused at once.
        steps = min(self.horizon, len(rewards.arms))
        short: dict[str, Any] = {"horizon": steps, "runs": 1, "deaths": None}
        cases = {}
        for policy in self._policies():
            for suffix, changes in (variants or {"": {}}).items():
                case = options | policy | changes
                if case["policy"] == "elimination":
                    case["lead"] = self.lead
                cases[simulate(rewards, **case | short).label + suffix] = case
        with output.progress_bars() as add_bar:
            results = {
                label: simulate(rewards, progress=add_bar(label), **case)
                for label, case in cases.items()
            }
        (_print_json if self.as_json else _print_table)(title, results)
        if self.plot:
            from matplotlib.figure import Figure

            from fedbotorch.plots import bandits as plots

            figure = Figure(figsize=(11, 4.5), layout="constrained")
            left, right = figure.subplots(1, 2, width_ratios=(3, 2))
            plots.regret(results, ax=left).set_title(title, parse_math=False)
            if sweep:
                plots.final_regret(results.values(), sweep, right)
            else:
                plots.gossip_graph(options["graph"], ax=right)
            save_figure(figure, self.plot, dpi=130)

    def _policies(self) -> Iterator[dict[str, Any]]:
        """Yield each policy at each ε. Fed_UCB with no noise is Gossip_UCB."""
        from fedbotorch.bandits.settings import POLICIES, PRIVATE_UCB

        for policy in split(self.policies):
            check.one_of("each of --policy", policy, POLICIES)
            for epsilon in numbers("--epsilon", self.epsilons):
                if policy in ("elimination", *PRIVATE_UCB) and epsilon != math.inf:
                    yield {"policy": policy, "epsilon": epsilon}
                else:
                    yield {"policy": "gossip-ucb" if policy in PRIVATE_UCB else policy}


def _print_table(title: str, results: Results) -> None:
    from fedbotorch.bandits.result import with_error

    rows = []
    for label, result in results.items():
        choice = result.choices[:, result.survivors].flatten().mode().values
        rows.append(
            [
                label,
                with_error(result.curve[:, -1]),
                str(result.arms[choice]),
                f"{result.found:.0%}",
                f"{result.lambda2:.4f}",
                f"{result.messages.double().mean():,.0f}",
            ]
        )
    first = next(iter(results.values()))
    means = first.means[first.survivors].mean(0)
    output.print_table(
        f"{title}: {len(first.sites):,} sites, {len(first.arms):,} arms, "
        f"{first.steps[-1]:,} pulls each; "
        f"mean{output.spread(len(first.regret), 'run')}\n"
        f"The best arm is {first.arms[means.argmax()]}. Pulling at random has a regret "
        f"of {(means.max() - means.mean()) * first.steps[-1]:,.0f}.",
        ["policy", "regret", "choice", "right", "λ₂", "messages"],
        rows,
    )


def _print_json(title: str, results: Results) -> None:
    from fedbotorch.estimate import Estimate

    first = next(iter(results.values()))
    report = {
        "problem": title,
        "sites": first.sites,
        "arms": first.arms,
        "means": first.means.tolist(),
        "steps": first.steps.tolist(),
        "results": [
            {
                "label": label,
                "policy": result.policy,
                "epsilon": result.epsilon,
                "lambda2": result.lambda2,
                "regret": (final := Estimate.of(result.curve[:, -1])).mean,
                "standard_error": final.error,
                "found": result.found,
                "choices": result.choices.tolist(),
                "messages": result.messages.tolist(),
                "by_run": result.curve[:, -1].tolist(),
                "curve": result.curve.mean(0).tolist(),
            }
            for label, result in results.items()
        ],
    }
    output.print_data(report)
