"""`fedbotorch bench`: methods compared over seeds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbotorch import checks as check
from fedbotorch.cli import bench_output, output
from fedbotorch.cli.options import (
    Data,
    Epsilons,
    Plot,
    Workers,
    check_plot,
    load_plugins,
    numbers,
    split,
)

if TYPE_CHECKING:
    from fedbotorch.bench.comparison import Contender, Problem

app = typer.Typer(help="Compare methods over seeds.", no_args_is_help=True)
app.callback()(load_plugins)

Methods = Annotated[
    str,
    typer.Option(help="Names, with commas. NAME-noise is NAME's noise-only control."),
]
Seeds = Annotated[int, typer.Option(min=1, help="Runs of each method.")]
Rounds = Annotated[
    int, typer.Option(min=1, max=1000, help="Trials after the initial ones.")
]

_TABLE_METHODS = (
    "alone,shared-prior,shared-prior-noise,botorch,optuna-tpe,optuna-gp,"
    "shared-gp,shared-gp-noise,pooled"
)
_STOPPING_METHODS = (
    "alone,shared-gp,alone+stop,shared-gp+stop,shared-gp-noise+stop,optuna-halving,"
    "optuna-hyperband"
)
_PEOPLE_METHODS = (
    "alone,alone-ts,fts-de,shared-prior,shared-prior-noise,shared-gp,shared-gp-noise"
)


@app.command()
def landmine(
    data: Data,
    methods: Annotated[
        str,
        typer.Option(
            help="Also: random, alone, dp-fts, dp-fts-de-noise, shared-prior, "
            "shared-gp."
        ),
    ] = "alone-ts,fts,fts-de,dp-fts-de",
    seeds: Seeds = 5,
    rounds: Rounds = 60,
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """The DP-FTS-DE paper's experiment: each landmine field tunes its own SVM."""
    from fedbotorch.bench.problems.landmine import Landmine

    fields = Landmine(data)
    known = fields.entries()
    names = [check.one_of("each of --methods", name, known) for name in split(methods)]
    problems = {"landmine": partial(fields.problem, rounds=rounds)}
    contenders = [(known[name], seeds) for name in names]
    _report("1 − AUC", problems, contenders, workers, plot, as_json)


@app.command()
def tables(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A folder of .npz tables, or one table."),
    ],
    methods: Methods = _TABLE_METHODS,
    epsilons: Epsilons = "3",
    sites: Annotated[
        int | None, typer.Option(min=1, help="Draw up to this many sites a seed.")
    ] = None,
    seeds: Seeds = 32,
    peer_seeds: Annotated[
        int, typer.Option(min=1, help="Runs of botorch and optuna-*, which are slow.")
    ] = 2,
    initial: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Initial trials. By default each method takes its own number, and "
            "the rounds start after trial 5.",
        ),
    ] = None,
    rounds: Rounds = 25,
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Any methods on look-up tables, beside other libraries' tuners."""
    from fedbotorch.bench.comparison import UNSCORED
    from fedbotorch.bench.peers import PEERS
    from fedbotorch.bench.problems.tables import load_tables

    trials = check.integer(
        "--initial plus --rounds", (initial or UNSCORED) + rounds, 1, check.MAX_TRIALS
    )
    problems = {
        name: partial(table.problem, initial=initial, trials=trials, sites=sites)
        for name, table in load_tables(folder).items()
    }
    contenders = [
        (each, min(seeds, peer_seeds) if each.label in PEERS else seeds)
        for each in _lineup(methods, epsilons)
    ]
    _report("regret", problems, contenders, workers, plot, as_json)


@app.command()
def stopping(
    files: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", help=".npz tables with curves.")
    ],
    methods: Annotated[
        str,
        typer.Option(help="Names, with commas. NAME+stop is NAME with early stopping."),
    ] = _STOPPING_METHODS,
    epsilons: Epsilons = "3",
    sites: Annotated[
        int, typer.Option(min=1, help="Draw up to this many sites a seed.")
    ] = 12,
    trials: Annotated[
        int, typer.Option(min=3, max=200, help="The budget, in full trainings.")
    ] = 12,
    seeds: Seeds = 32,
    conditions: Annotated[
        bool, typer.Option(help="Declare the tables' conditions.")
    ] = True,
    misleading: Annotated[
        bool, typer.Option(help="Mix another task's curves into the early steps.")
    ] = False,
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Regret by cost, beside Optuna's pruners. Round n is a cost of n + 2 trainings."""
    from fedbotorch.bench.problems.tables import Table
    from fedbotorch.bench.stopping import contenders, problem_on

    entries = contenders(split(methods), numbers("--epsilon", epsilons))
    problems = {}
    for path in files:
        table = Table.load(path, curves=True, conditions=conditions)
        table = table.misleading() if misleading else table
        problems[path.stem] = partial(problem_on, table, trials=trials, sites=sites)
    _report("regret", problems, [(e, seeds) for e in entries], workers, plot, as_json)


@app.command()
def synthetic(
    sites: Annotated[int, typer.Option(min=2, help="Copies of the function.")] = 200,
    seeds: Seeds = 5,
    rounds: Rounds = 40,
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """The paper's sweeps of P, S, q and z, on perturbed copies of one GP sample."""
    from fedbotorch.bench.problems.synthetic import BASE, entries, problem

    problems = {"synthetic": partial(problem, sites=sites, rounds=rounds)}
    contenders = [(entry, seeds) for entry in entries(sites)]
    base = [entry.label for entry, _ in contenders].index(BASE)
    _report("regret", problems, contenders, workers, plot, as_json, base)


@app.command("activity", help="Each subject of har.npz tunes a logistic regression.")
@app.command("handwriting", help="Each writer of mnist_writers.npz tunes a CNN.")
def people(
    context: typer.Context,
    data: Data,
    methods: Methods = _PEOPLE_METHODS,
    epsilons: Epsilons = "1,3,10",
    seeds: Seeds = 5,
    rounds: Rounds = 15,
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    from fedbotorch.bench.comparison import UNSCORED
    from fedbotorch.bench.problems import people

    name = str(context.info_name)
    task = getattr(people, name)(data)
    problems = {name: partial(task.problem, trials=UNSCORED + rounds)}
    contenders = [(each, seeds) for each in _lineup(methods, epsilons)]
    _report("validation log-loss", problems, contenders, workers, plot, as_json)


def _lineup(methods: str, epsilons: str) -> list["Contender"]:
    from fedbotorch.bench.lineup import lineup

    return lineup(split(methods), numbers("--epsilon", epsilons))


def _report(
    metric: str,
    problems: Mapping[str, Callable[[int], "Problem"]],
    contenders: Sequence[tuple["Contender", int]],
    workers: int,
    plot: Path | None,
    as_json: bool,
    sweeps_around: int | None = None,
) -> None:
    """The baseline is the first contender, or the one that the sweeps are around."""
    from fedbotorch.bench.comparison import compare

    # Whatever can be refused is refused before the long part.
    check_plot(plot)
    for problem in problems.values():
        problem(0)
    with output.progress_bars() as add_bar:
        results = {
            name: compare(problem, contenders, workers=workers, progress=add_bar(name))
            for name, problem in problems.items()
        }
    baseline = sweeps_around or 0
    if as_json:
        bench_output.print_json(metric, results, baseline)
    else:
        for name, curves in results.items():
            bench_output.print_curves(f"{name}, {metric}", curves, baseline)
    if plot:
        from fedbotorch.bench import figures

        save = figures.save if sweeps_around is None else figures.save_sweeps
        save(plot, metric, results)
