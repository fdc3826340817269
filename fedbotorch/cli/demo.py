"""`fedbotorch demo`: alone, federated and private, on data that needs no download."""

from typing import Annotated

import typer

from fedbotorch.cli import bench_output, output
from fedbotorch.privacy.budget import DELTA, EPSILON, upper_bound


def demo(
    sites: Annotated[int, typer.Option(min=2, max=100, help="Sites.")] = 40,
    trials: Annotated[int, typer.Option(min=6, max=200, help="Trials a site.")] = 15,
    epsilon: Annotated[float, typer.Option(help="The private run's budget.")] = EPSILON,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each kind.")] = 3,
    as_json: output.AsJson = False,
) -> None:
    """Tune a small MLP at many sites: alone, federated, and with privacy."""
    from fedbotorch.bench.demos import alone_federated_private, repeat
    from fedbotorch.bench.problems.digits import digits

    entries = alone_federated_private(epsilon)
    task = digits(sites)
    problem = task.problem(0, trials=trials)
    sizes = [len(split.train_y) + len(split.valid_y) for split in task.splits]
    typer.echo(
        f"{sites} sites hold {min(sizes)} to {max(sizes)} handwritten digits each. "
        f"Each tunes its own MLP\nin {trials} trials: "
        f"{', '.join(task.space.parameters)}.",
        err=True,
    )
    with output.progress_bars() as add_bar:
        results = [
            repeat(each, problem, seeds, add_bar(each.label)) for each in entries
        ]
    if as_json:
        bench_output.print_json("validation log-loss", {"digits": results})
        return
    shown = sorted({(trials - problem.unscored) // 3, trials - problem.unscored})
    output.print_table(
        "Validation log-loss of a site's best model (lower is better):\n"
        f"mean over sites{output.spread(seeds, 'seed')}",
        ["", *(f"after {problem.unscored + n} trials" for n in shown), "ε spent"],
        [
            [
                each.label,
                *(bench_output.with_error(each.by_round[n]) for n in shown),
                upper_bound(each.epsilon),
            ]
            for each in results
        ],
    )
    typer.echo(f"ε covers all of a site's data and trials, with δ = {DELTA:g}.")
