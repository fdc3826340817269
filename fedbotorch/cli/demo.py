"""`fedbotorch demo`: compares three ways to tune, on data that needs no download."""

from typing import Annotated

import typer

from fedbotorch.cli import bench_output, output
from fedbotorch.privacy.guarantee import EPSILON, Privacy, upper_bound


def demo(
    sites: Annotated[int, typer.Option(min=2, max=100, help="How many sites.")] = 40,
    trials: Annotated[int, typer.Option(min=6, max=200, help="Trials per site.")] = 15,
    epsilon: Annotated[float, typer.Option(help="The private run's budget.")] = EPSILON,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each kind.")] = 3,
    as_json: output.AsJson = False,
) -> None:
    """Tune a small MLP at many sites: alone, federated, and with privacy."""
    from fedbotorch.bench.comparison import Entry, repeat
    from fedbotorch.bench.problems.digits import digits

    entries = [
        Entry("alone", "alone"),
        Entry("federated", "ballots"),
        Entry("private", "ballots", Privacy(epsilon=epsilon)),
    ]
    task = digits(sites)
    problem = task.problem(0, trials=trials)
    sizes = [sum(len(y) for _, y in split) for split in task.splits]
    output.note(
        f"{sites} sites hold {min(sizes)} to {max(sizes)} handwritten digits each. "
        f"Each tunes its own MLP\nin {trials} trials: "
        f"{', '.join(task.space.parameters)}."
    )
    with output.progress_bars() as add_bar:
        results = [repeat(e, problem, seeds, add_bar(e.label)) for e in entries]
    if as_json:
        bench_output.print_json("validation log-loss", {"digits": results})
        return
    shown = sorted({(trials - problem.unscored) // 3, trials - problem.unscored})
    output.print_table(
        "Validation log-loss of a site's best model (lower is better):\n"
        f"mean over sites{output.spread(seeds, 'seed')}",
        ["", *(f"after {problem.unscored + n} trials" for n in shown), "ε spent"],
        [
            [each.label, *(each.by_round[n] for n in shown), upper_bound(each.epsilon)]
            for each in results
        ],
    )
    typer.echo("Each site shares one ballot. ε covers all of its data and trials.")
