"""Runs a comparison of tuning methods, and shows it as tables, JSON or a picture."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from fedbotorch.cli import output
from fedbotorch.cli.options import check_plot
from fedbotorch.privacy.guarantee import upper_bound

if TYPE_CHECKING:
    from fedbotorch.bench.comparison import Contender, Curves, Problem


def run_and_show(
    metric: str,
    problems: Mapping[str, Callable[[int], "Problem"]],
    contenders: Sequence[tuple["Contender", int]],
    neighbours: str,
    workers: int,
    plot: Path | None,
    as_json: bool,
    sweeps_around: int | None = None,
) -> None:
    """Compare the contenders with the first one, or with number `sweeps_around`."""
    from fedbotorch.bench.comparison import caption, compare

    # Bad input is refused before the long runs begin.
    check_plot(plot)
    for problem in problems.values():
        problem(0)
    with output.progress_bars() as add_bar:
        results = {
            name: compare(problem, contenders, workers=workers, progress=add_bar(name))
            for name, problem in problems.items()
        }
    if as_json:
        _print_json(metric, results, sweeps_around or 0, neighbours)
    else:
        for name, curves in results.items():
            _print_curves(f"{name}, {metric}", curves, curves[sweeps_around or 0])
        typer.echo(caption(neighbours, (each.label for each, _ in contenders)))
    if plot:
        from fedbotorch.bench import figures

        save = figures.save if sweeps_around is None else figures.save_sweeps
        save(plot, metric, results, neighbours)


def _print_json(
    metric: str,
    results: Mapping[str, Sequence["Curves"]],
    baseline: int,
    neighbours: str,
) -> None:
    problems = {
        name: [_as_data(each, curves[baseline]) for each in curves]
        for name, curves in results.items()
    }
    output.print_data(
        {"metric": metric, "neighbours": neighbours, "problems": problems}
    )


def _as_data(curves: "Curves", baseline: "Curves") -> dict[str, Any]:
    change = curves.change_from(baseline)
    return {
        "method": curves.label,
        "epsilon": curves.epsilon,
        "score": curves.score.mean,
        "score_standard_error": curves.score.error,
        "baseline": baseline.label,
        "change": change.mean,
        "change_standard_error": change.error,
        "mean": [each.mean for each in curves.by_round],
        "standard_error": [each.error for each in curves.by_round],
        "by_seed": curves.losses.tolist(),
    }


def _print_curves(title: str, curves: Sequence["Curves"], base: "Curves") -> None:
    """Print each contender's loss at a few rounds, and its change from `base`."""
    last = base.losses.shape[-1] - 1
    rounds = sorted({0, last // 6, last // 2, last})
    losses, changes = [], []
    for each in curves:
        name = each.label, upper_bound(each.epsilon)
        by_round = (each.by_round[number] for number in rounds)
        losses.append([*name, len(each.losses), *by_round, each.score])
        if each is not base:
            both = each.change_from(base, first=last), each.change_from(base)
            changes.append([*name, *(change.as_percent(1) for change in both)])
    # Contenders can differ in their seeds, so each row has its own count.
    spread = output.spread(max(len(c.losses) for c in curves), "seed", counted=False)
    header = ["method", "ε", "seeds", *(f"round {n}" for n in rounds), "all rounds"]
    output.print_table(f"{title}: the best so far, mean{spread}", header, losses)
    if changes:
        title = f"The change from {base.label} at ε = {upper_bound(base.epsilon)}"
        header = ["method", "ε", f"round {last}", "all rounds"]
        output.print_table(f"{title}, on the same seeds", header, changes)
