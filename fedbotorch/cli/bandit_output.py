"""What the bandit commands share: their options, and their tables and JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedbotorch.cli import output
from fedbotorch.cli.options import check_plot, numbers, split

if TYPE_CHECKING:
    import networkx as nx

    from fedbotorch.bandits import BanditResult, Rewards
    from fedbotorch.bench.bandits.comparison import Case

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
Instance = Annotated[str, typer.Option(help="triangle, ring or fragile.")]
Results = Mapping[str, "BanditResult"]


def cases(policies: str, epsilons: str, graph: "nx.Graph") -> list["Case"]:
    from fedbotorch.bench.bandits.comparison import lineup

    return lineup(split(policies), numbers("--epsilon", epsilons), graph)


def compare(
    title: str,
    rewards: "Rewards",
    lineup: Sequence["Case"],
    plot: Path | None,
    as_json: bool,
    sweep: str | None = None,
    **options: Any,
) -> None:
    """`sweep` is as for the picture, and `options` are those of `bandits.simulate`."""
    from fedbotorch.bench.bandits.comparison import labelled, run

    # Whatever can be refused is refused before the long part.
    check_plot(plot)
    by_label = labelled(rewards, lineup, **options)
    with output.progress_bars() as add_bar:
        results = {
            label: run(rewards, case, progress=add_bar(label), **options)
            for label, case in by_label.items()
        }
    (_print_json if as_json else _print_table)(title, results)
    if plot:
        from fedbotorch.bench.bandits import figures

        figures.save(plot, title, results, lineup[0].graph, sweep)


def _print_table(title: str, results: Results) -> None:
    from fedbotorch.bandits.result import with_error

    rows = [
        [
            label,
            with_error(result.curve[:, -1]),
            str(
                result.arms[result.choices[:, result.survivors].flatten().mode().values]
            ),
            f"{result.found:.0%}",
            f"{result.lambda2:.4f}",
            f"{result.messages.double().mean():,.0f}",
        ]
        for label, result in results.items()
    ]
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
    from fedbotorch.bench.comparison import Estimate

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
