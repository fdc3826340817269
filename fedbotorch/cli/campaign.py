"""`fedbotorch bench campaign` and `fedbotorch demo`: real training, beside peers."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from math import isinf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedbotorch import checks as check
from fedbotorch.cli import output
from fedbotorch.cli.options import Plot, Seeds, Workers, check_plot, split
from fedbotorch.privacy.guarantee import EPSILON, Privacy, upper_bound

if TYPE_CHECKING:
    from fedbotorch.bench.campaigns.comparison import Losses, Reach
    from fedbotorch.bench.campaigns.data import Campaign

Trials = Annotated[
    int, typer.Option(min=2, max=200, help="The budget, in trainings of 27 epochs.")
]
Epsilon = Annotated[float, typer.Option(help="The privacy of each site's ballot.")]

# The other libraries' tuners, and the module and the extra that some of them need.
_PEERS = ("random", "optuna", "syne-tune", "botorch")
_NEEDS = {"optuna": ("optuna", "optuna"), "syne-tune": ("syne_tune", "bench")}


def campaign(
    data: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="har.npz, mnist_writers.npz or diabetes130.npz, and it may be "
            "repeated. By default the sites have scikit-learn's digits.",
        ),
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(
            help="Names, with commas. By default: random, optuna and syne-tune if they "
            "are installed, botorch, alone, and federated, which shares ballots. Also: "
            "default (no tuning), unshared (federated, but no ballot arrives) and "
            "board (federated, with real tuners whose votes no seed decides)."
        ),
    ] = None,
    trials: Trials = 12,
    seeds: Seeds = 8,
    epsilon: Epsilon = EPSILON,
    workers: Workers = 1,
    plot: Plot = None,
    as_json: output.AsJson = False,
) -> None:
    """Tune a torch network at up to 12 sites, beside other tuners at equal epochs.

    A file's arrays say which campaign it is. Activity has `X` (n x features, in time
    order), `y` from 0, and `subject`. Handwriting has `X` (n x height x width), `y` and
    `writer`. Readmission has the codes `medication` (n x drugs), `admission_source`,
    `discharge_disposition`, `readmitted` and `specialty`, whose commonest value is
    taken to mean unknown.

    JSON has a line for each file. It gives each tuner's `valid` and `test` losses, by
    seed, after the cost of each training.
    """
    from fedbotorch.bench.campaigns.data import digits, load
    from fedbotorch.bench.campaigns.tuners import tuners

    known = tuners(Privacy(epsilon=epsilon))
    names = split(methods) if methods else [*_installed(*_PEERS), "alone", "federated"]
    for name in names:
        check.one_of("each of --methods", name, known)
        if name in _NEEDS:
            check.extra(*_NEEDS[name], f"The method {name}")
    check_plot(plot)
    # Every file is read before the long runs begin.
    campaigns = [load(path) for path in data] if data else [digits()]
    chosen, results = {name: known[name] for name in names}, []
    for each in campaigns:
        losses = _run(each, chosen, trials, seeds, workers)
        (_print_json if as_json else _print_tables)(each, losses, epsilon)
        results.append((each, losses))
    if plot:
        from fedbotorch.bench.campaigns.figure import save

        save(plot, results, epsilon)


def demo(
    sites: Annotated[int, typer.Option(min=2, max=100, help="How many sites.")] = 12,
    trials: Trials = 6,
    epsilon: Epsilon = EPSILON,
    seeds: Seeds = 10,
    workers: Annotated[int, typer.Option(min=1, help="Processes.")] = 2,
    as_json: output.AsJson = False,
) -> None:
    """Tune a CNN at each of a dozen sites: alone, and with ballots on a real board.

    It is the handwriting campaign, on the 14 forms of scikit-learn's digits. The peer
    is Optuna if that is installed, and else random search.
    """
    from fedbotorch.bench.campaigns.data import digits
    from fedbotorch.bench.campaigns.tuners import tuners

    known = tuners(Privacy(epsilon=epsilon))
    peer, *_ = _installed("optuna", "random")
    chosen = {peer: known[peer], "alone": known["alone"], "federated": known["board"]}
    task = replace(digits(), sites=sites)
    output.note(
        f"{sites} sites each tune {len(task.space.parameters)} parameters of a CNN on "
        "about 130 handwritten digits of their own.\n"
        "In the federation, each publishes one ballot to a shared folder."
    )
    losses = _run(task, chosen, trials, seeds, min(workers, seeds))
    (_print_json if as_json else _print_tables)(task, losses, epsilon)


def _installed(*names: str) -> list[str]:
    missing = [n for n in names if n in _NEEDS and not find_spec(_NEEDS[n][0])]
    for name in missing:
        output.note(f"{name} is left out, since it needs the extra {_NEEDS[name][1]}.")
    return [name for name in names if name not in missing]


def _run(
    task: "Campaign", tuners: Mapping[str, Any], trials: int, seeds: int, workers: int
) -> dict[str, "Losses"]:
    from fedbotorch.bench.campaigns.comparison import compare

    with output.progress_bars() as add_bar:
        return compare(task, tuners, trials, seeds, workers, add_bar(task.name))


def _print_json(
    task: "Campaign", losses: Mapping[str, "Losses"], epsilon: float
) -> None:
    from fedbotorch.bench.campaigns.trainer import EPOCHS

    methods = {
        name: {
            rows: curves[:, EPOCHS - 1 :: EPOCHS].tolist()
            for rows, curves in each._asdict().items()
        }
        for name, each in losses.items()
    }
    terms = {"sites": task.sites, "epochs": EPOCHS, "epsilon": epsilon}
    output.print_data({"campaign": task.name, **terms, "methods": methods})


def _print_tables(
    task: "Campaign", losses: Mapping[str, "Losses"], epsilon: float
) -> None:
    from fedbotorch.bench.campaigns.comparison import Losses, reach
    from fedbotorch.estimate import Estimate

    seeds, epochs = next(iter(losses.values())).valid.shape
    rows = dict(losses)
    if own := losses.get("federated"):
        for name in ("alone", "unshared"):
            if other := losses.get(name):
                gap = Losses(own.valid - other.valid, own.test - other.test)
                rows[f"federated − {name}"] = gap
    ends = epochs // 2, epochs
    typer.echo(
        f"{task.name}: the Brier score of a site's chosen model (lower is better),\n"
        f"as a mean over {task.sites} sites{output.spread(seeds, 'seed')}"
    )
    for part, title in enumerate(("validation rows", "held-out rows")):
        output.print_table(
            "",
            [title, *(f"after {n} epochs" for n in ends)],
            [
                [name, *(Estimate.of(each[part][:, n - 1]) for n in ends)]
                for name, each in rows.items()
            ],
        )
    if not own:
        return
    if peers := [name for name in losses if name in (*_PEERS, "alone")]:
        reaches = [reach(own, losses[name]) for name in peers]
        output.print_table(
            f"When the federation reaches each tuner's validation loss after {epochs} "
            "epochs,\nwith the middle 68% over resampled seeds",
            ["", "epochs needed", "held-out loss then, less the tuner's"],
            [
                [name, _epochs(each, seeds), each.test]
                for name, each in zip(peers, reaches, strict=True)
            ],
        )
    spent = upper_bound(epsilon)
    typer.echo(f"Each site shares one ballot, and ε = {spent} covers all of its data.")


def _epochs(reach: "Reach", seeds: int) -> str:
    needed, low, high = ("never" if isinf(n) else f"{n:.0f}" for n in reach[:3])
    return needed if seeds == 1 else f"{needed} ({low} to {high})"
