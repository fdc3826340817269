"""Run bandit simulations side by side, and show them."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from fedbotorch import _checks as check
from fedbotorch.cli import output
from fedbotorch.cli.options import check_plot, numbers, split

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes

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
Instance = Annotated[str, typer.Option(help="triangle, ring or fragile.")]
Results = Mapping[str, "BanditResult"]


class Case(NamedTuple):
    """A policy on a graph. `note` tells it from other cases of that policy and ε."""

    policy: str
    epsilon: float | None
    graph: "nx.Graph"
    note: str = ""
    width: float = 1.0


def cases(policies: str, epsilons: str, graph: "nx.Graph") -> list[Case]:
    """Each policy at each ε that it can take. Fed_UCB with no noise is Gossip_UCB."""
    from fedbotorch.bandits.settings import POLICIES, PRIVATE_UCB

    found = []
    for policy in split(policies):
        check.one_of("each of --policy", policy, POLICIES)
        for epsilon in numbers("--epsilon", epsilons):
            if policy in ("elimination", *PRIVATE_UCB) and epsilon != math.inf:
                found.append(Case(policy, epsilon, graph))
            else:
                plain = "gossip-ucb" if policy in PRIVATE_UCB else policy
                found.append(Case(plain, None, graph))
    return list(dict.fromkeys(found))


def compare(
    title: str,
    rewards: "Rewards",
    lineup: Sequence[Case],
    plot: Path | None,
    as_json: bool,
    *,
    beside: Callable[[Results, "Axes"], object] | None = None,
    **options: Any,
) -> Results:
    """`beside` draws the picture's second half, which is otherwise the graph."""
    from fedbotorch.bandits import simulate
    from fedbotorch.problems.comparison import use_one_thread

    def run(case: Case, **changes: Any) -> "BanditResult":
        changes |= {"policy": case.policy, "epsilon": case.epsilon, "width": case.width}
        return simulate(rewards, case.graph, **options | changes)

    use_one_thread()
    # Whatever can be refused is refused before the long part.
    check_plot(plot)
    brief = {"horizon": min(options["horizon"], len(rewards.arms)), "runs": 1}
    labels = [run(case, deaths=None, **brief)._label + case.note for case in lineup]
    with output.progress_bars() as add_bar:
        results = {
            label: run(case, progress=add_bar(label))
            for label, case in zip(labels, lineup, strict=True)
        }
    (_print_json if as_json else _print_table)(title, results)
    if plot:
        from matplotlib.figure import Figure

        from fedbotorch.plots.bandits import gossip_graph, regret

        figure = Figure(figsize=(11, 4.5), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        regret(results, ax=left).set_title(title, parse_math=False)
        if beside:
            beside(results, right)
        else:
            gossip_graph(lineup[0].graph, ax=right)
        figure.savefig(plot, dpi=130)
    return results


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
    from fedbotorch.problems.comparison import Estimate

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
