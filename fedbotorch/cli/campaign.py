"""`fedbotorch bench campaign`: the whole product on real training."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbotorch import checks as check
from fedbotorch.cli import output
from fedbotorch.cli.bench_output import with_error
from fedbotorch.cli.options import Plot, Workers, check_plot, split

if TYPE_CHECKING:
    from fedbotorch.bench.campaign.comparison import Losses


def campaign(
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="har.npz. Without it, scikit-learn's digits."
        ),
    ] = None,
    methods: Annotated[
        str, typer.Option(help="Names, with commas.")
    ] = "default,optuna,botorch,alone,federated",
    trials: Annotated[
        int, typer.Option(min=2, max=200, help="The budget, in trainings of 27 epochs.")
    ] = 16,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each method.")] = 8,
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """12 sites each tune a torch network, beside Optuna and BoTorch at equal epochs."""
    from fedbotorch.bench.campaign import comparison, training, tuners

    names = [
        check.one_of("each of --methods", n, tuners.TUNERS) for n in split(methods)
    ]
    if "optuna" in names:
        check.extra("optuna", "optuna", "The method optuna")
    check_plot(plot)
    everyone = training.load(data)
    with output.progress_bars() as add_bar:
        results = comparison.compare(
            everyone,
            names,
            trials=trials,
            seeds=seeds,
            workers=workers,
            progress=add_bar("runs"),
        )
    if as_json:
        losses = {
            n: {"valid": r.valid.tolist(), "test": r.test.tolist()}
            for n, r in results.items()
        }
        output.print_data({"epochs": training.EPOCHS, "methods": losses})
    else:
        _print(results, training.EPOCHS)
    if plot:
        from fedbotorch.bench.campaign import picture

        picture.save(plot, results)


def _print(results: Mapping[str, "Losses"], epochs: int) -> None:
    from fedbotorch.bench.comparison import Estimate

    seeds, trials = next(iter(results.values())).test.shape
    half, optuna = trials // 2, results.get("optuna")
    for place, rows in enumerate(("validation rows", "rows that tuning never saw")):
        table = []
        for name, losses in results.items():
            cells = [losses[place][:, half - 1], losses[place][:, -1]]
            cells += [cells[0] - optuna[place][:, -1]] if optuna else []
            table.append([name, *(with_error(Estimate.of(each)) for each in cells)])
        header = ["", f"after {half * epochs} epochs", f"after {trials * epochs}"]
        header += [f"after {half * epochs}, less Optuna's last"] if optuna else []
        title = f"Brier score on {rows}: mean{output.spread(seeds, 'seed')}"
        output.print_table(title, header, table)
