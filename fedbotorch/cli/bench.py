"""`fedbotorch bench`: the commands that compare tuning methods over seeds."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from fedbotorch import checks as check
from fedbotorch.cli import output
from fedbotorch.cli.bench_output import run_and_show
from fedbotorch.cli.campaign import campaign
from fedbotorch.cli.options import (
    Data,
    Epsilons,
    Plot,
    Seeds,
    Workers,
    load_plugins,
    numbers,
    split,
)

app = typer.Typer(
    help="Compare methods over seeds. Changes from the first method are paired by seed."
    " In JSON, an infinite ε and the standard error of one seed are null.",
    no_args_is_help=True,
)
app.callback()(load_plugins)

Methods = Annotated[
    str,
    typer.Option(
        help="Names, with commas. NAME-noise is a control that shares only noise, and "
        "NAME-secure has the noise of a secure sum."
    ),
]
Sites = Annotated[
    int | None, typer.Option(min=1, help="Draw up to this many sites for each seed.")
]
Rounds = Annotated[
    int, typer.Option(min=1, max=1000, help="Trials after the initial ones.")
]

Neighbours = Annotated[
    Literal["replace", "zero"],
    typer.Option(
        help="Whether ε is for replacing a site's data, or only for zeroing its "
        "updates, which takes half the noise."
    ),
]

_TABLE_METHODS = (
    "alone,ballots,ballots-noise,shared-gp,botorch,optuna-tpe,optuna-gp,pooled"
)
_STOPPING_METHODS = (
    "alone,ballots,alone+stop,ballots+stop,ballots-noise+stop,alone+resume,"
    "ballots+resume,optuna-halving,optuna-hyperband"
)
_PEOPLE_METHODS = "alone,alone-ts,fts-de,shared-prior,shared-gp,ballots,ballots-noise"


@app.command()
def landmine(
    data: Data,
    methods: Annotated[
        str,
        typer.Option(
            help="Also: random, alone, dp-fts, dp-fts-de-noise, shared-prior, "
            "shared-gp, ballots."
        ),
    ] = "alone-ts,fts,fts-de,dp-fts-de",
    seeds: Seeds = 5,
    rounds: Rounds = 60,
    neighbours: Neighbours = "replace",
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Run the DP-FTS-DE paper's experiment: each landmine field tunes an SVM.

    FILE has the cell arrays `feature` and `label`. The settings are the paper's:
    M = 100, P = 4, q = 0.35, S = 22, z = 1 and δ = 29^−1.1. The scores differ from the
    paper's, which come from `predict_proba` where these use `decision_function`.
    """
    from fedbotorch.bench.problems.landmine import Landmine

    fields = Landmine(data)
    known = fields.entries(neighbours)
    names = [check.one_of("each of --methods", name, known) for name in split(methods)]
    problems = {"landmine": partial(fields.problem, rounds=rounds)}
    contenders = [(known[name], seeds) for name in names]
    run_and_show("1 − AUC", problems, contenders, neighbours, workers, plot, as_json)


@app.command()
def tables(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A .npz table, or a folder of them.")
    ],
    methods: Methods = _TABLE_METHODS,
    epsilons: Epsilons = "3",
    sites: Sites = None,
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
    neighbours: Neighbours = "replace",
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Compare methods and other libraries' tuners on look-up tables.

    A table has `X` (candidates x parameters, in the unit cube) and `Y` (sites x
    candidates, higher is better). An optional `categories` gives each column's number
    of options, or 0 for a number, and option i of k is stored as (i + 0.5)/k. Equal
    rows of `X` count once.

    Other tuners run at their defaults, from the same initial points as ours. An Optuna
    suggestion goes to the nearest untried candidate.
    """
    from fedbotorch.bench.lineup import lineup
    from fedbotorch.bench.peers import PEERS
    from fedbotorch.bench.problems.tables import load_tables
    from fedbotorch.planning.runs import UNSCORED

    trials = (initial or UNSCORED) + rounds
    check.integer("--initial plus --rounds", trials, 1, check.MAX_TRIALS)
    problems = {
        name: partial(table.problem, initial=initial, trials=trials, sites=sites)
        for name, table in load_tables(folder).items()
    }
    contenders = [
        (each, min(seeds, peer_seeds) if each.label in PEERS else seeds)
        for each in lineup(split(methods), numbers("--epsilon", epsilons), neighbours)
    ]
    run_and_show("regret", problems, contenders, neighbours, workers, plot, as_json)


@app.command()
def stopping(
    files: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", help=".npz tables with curves.")
    ],
    methods: Annotated[
        str,
        typer.Option(
            help="Names, with commas. NAME+stop stops trials, NAME+resume pauses them."
        ),
    ] = _STOPPING_METHODS,
    epsilons: Epsilons = "3",
    sites: Sites = 12,
    trials: Annotated[
        int, typer.Option(min=3, max=200, help="The budget, in full trainings.")
    ] = 12,
    seeds: Seeds = 32,
    conditions: Annotated[
        bool, typer.Option(help="Use the tables' conditional parameters.")
    ] = True,
    misleading: Annotated[
        bool, typer.Option(help="Mix another task's curves into the early steps.")
    ] = False,
    neighbours: Neighbours = "replace",
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Compare early stopping with Optuna's pruners. Round n costs n + 2 trainings.

    A table is as for `bench tables`, with `curves` (sites x candidates x steps). Any
    `conditions` are JSON that maps a conditional column, by its entry in `names`, to
    its parents and the option numbers under which it exists.
    """
    from fedbotorch.bench.lineup import stopping_lineup
    from fedbotorch.bench.problems.tables import Table

    entries = stopping_lineup(
        split(methods), numbers("--epsilon", epsilons), neighbours
    )
    problems = {}
    for path in files:
        table = Table.load(path, curves=True, conditions=conditions)
        table = table.misleading() if misleading else table
        problems[path.stem] = partial(table.problem, trials=trials, sites=sites)
    contenders = [(entry, seeds) for entry in entries]
    run_and_show("regret", problems, contenders, neighbours, workers, plot, as_json)


@app.command()
def synthetic(
    sites: Annotated[int, typer.Option(min=2, help="Copies of the function.")] = 200,
    seeds: Seeds = 5,
    rounds: Rounds = 40,
    neighbours: Neighbours = "replace",
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Sweep the paper's P, S, q and z, on perturbed copies of one GP sample.

    The sweeps start from M = 50, P = 2, S = 11, q = 0.25, z = 1 and δ = sites^−1.1.
    """
    from fedbotorch.bench.problems.synthetic import BASE, entries, problem

    problems = {"synthetic": partial(problem, sites=sites, rounds=rounds)}
    contenders = [(entry, seeds) for entry in entries(sites, neighbours)]
    base = [entry.label for entry, _ in contenders].index(BASE)
    run_and_show(
        "regret", problems, contenders, neighbours, workers, plot, as_json, base
    )


@app.command("activity", help="Each subject of har.npz tunes a logistic regression.")
@app.command("handwriting", help="Each writer of mnist_writers.npz tunes a CNN.")
def people(
    context: typer.Context,
    data: Data,
    methods: Methods = _PEOPLE_METHODS,
    epsilons: Epsilons = "1,3,10",
    seeds: Seeds = 5,
    rounds: Rounds = 15,
    neighbours: Neighbours = "replace",
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    from fedbotorch.bench.lineup import lineup
    from fedbotorch.bench.problems import people
    from fedbotorch.planning.runs import UNSCORED

    name = str(context.info_name)
    task = getattr(people, name)(data)
    problems = {name: partial(task.problem, trials=UNSCORED + rounds)}
    entries = lineup(split(methods), numbers("--epsilon", epsilons), neighbours)
    contenders = [(entry, seeds) for entry in entries]
    run_and_show(
        "validation log-loss", problems, contenders, neighbours, workers, plot, as_json
    )


app.command()(campaign)
