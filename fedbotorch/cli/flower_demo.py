"""`fedbotorch flower demo`: a whole deployment on this machine, from start to end."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbotorch import _checks as check
from fedbotorch.cli import output
from fedbotorch.cli.flower_app import write_app
from fedbotorch.errors import FedBoTorchError

if TYPE_CHECKING:
    from fedbotorch.federation import Federation
    from fedbotorch.server import Server
    from fedbotorch.tuner import Tuner

# Each round starts a process at every site, so there are few.
_SCHEDULE, _TRIALS = (5, 10), 15
_EPSILON, _DELTA = 3.0, 1e-5
_NODE = {"federation": "federation.json", "storage": "site.db", "train": "train:train"}
_TRAIN = '''\
from fedbotorch.problems.digits import digits

task = digits({sites})


def train(params):
    """Train an MLP on this site's share of the digits, and return its log-loss."""
    return task("{site}", params)
'''


def demo(
    sites: Annotated[int, typer.Option(min=2, max=8, help="SuperNodes.")] = 3,
    folder: Annotated[
        Path | None, typer.Option(help="A new folder, to keep the files and logs in.")
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Start a SuperLink and SuperNodes on loopback, tune an MLP, and stop them."""
    check.extra("flwr", "flower", "fedbotorch flower demo")
    with _workplace(folder) as root:
        output.note(f"{sites} sites each tune their own MLP on digits.")
        from fedbotorch import Federation, Privacy, Server
        from fedbotorch.problems.digits import digits

        federation = Federation(
            digits(sites).space,
            sites,
            _TRIALS,
            privacy=Privacy(epsilon=_EPSILON, delta=_DELTA),
            schedule=_SCHEDULE,
        )
        operator = _party(root / "operator", federation)
        write_app(operator, operator / "federation.json")
        server = Server(federation, storage=operator / "server.db")
        tuners = dict(_site(root, federation, site) for site in federation.sites)
        _deploy(operator, server, tuners)
        output.note("Every process has been stopped.")
        _print(server, list(tuners.values()), as_json)


@contextmanager
def _workplace(folder: Path | None) -> Iterator[Path]:
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="fedbotorch-") as name:
            yield Path(name)
        return
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise FedBoTorchError(f"cannot make {folder}: {error.strerror}") from None
    yield folder.resolve()


def _party(folder: Path, federation: "Federation") -> Path:
    folder.mkdir()
    (folder / "federation.json").write_text(federation.to_json(), encoding="utf-8")
    return folder


def _site(root: Path, federation: "Federation", site: str) -> tuple[Path, "Tuner"]:
    """A site's folder, and a view of its storage."""
    from fedbotorch.tuner import Tuner

    folder = _party(root / f"site-{site}", federation)
    source = _TRAIN.format(sites=len(federation.sites), site=site)
    (folder / "train.py").write_text(source, encoding="utf-8")
    return folder, Tuner(federation, site, storage=folder / _NODE["storage"])


def _deploy(operator: Path, server: "Server", tuners: dict[Path, "Tuner"]) -> None:
    from fedbotorch.cli.flower_loopback import HOST, loopback

    output.note("Starting a SuperLink with TLS and node authentication.")
    with loopback(operator, secure=True) as flower:
        nodes = []
        for folder, tuner in tuners.items():
            output.note(f"Starting the SuperNode of site {tuner.site}.")
            flower.register(folder, tuner.site)
            nodes.append(flower.start_node(folder, {"site": tuner.site, **_NODE}))
        output.note(f"Running the app on {HOST}:{flower.port}.")
        run = flower.start_run({})
        with output.progress_bars() as add_bar:
            rounds = add_bar("rounds released")
            bars = {t: add_bar(f"trials at site {t.site}") for t in tuners.values()}

            def has_ended() -> bool:
                ended = run.status is not None
                rounds(len(server.broadcasts), len(_SCHEDULE))
                for tuner, bar in bars.items():
                    bar(len(tuner.trials), _TRIALS)
                return ended

            flower.wait(has_ended, "the run to end")
    for node, tuner in zip(nodes, tuners.values(), strict=True):
        if len(tuner.trials) < _TRIALS or tuner.best is None:
            culprit = node if "Traceback" in node.output else run
            raise culprit.failure(f"site {tuner.site} did not finish")


def _print(server: "Server", tuners: list["Tuner"], as_json: bool) -> None:
    best = {tuner.site: trial for tuner in tuners if (trial := tuner.best)}
    if as_json:
        report = {
            "epsilon": server.epsilon,
            "delta": _DELTA,
            "rounds": len(server.broadcasts),
            "best": {
                s: {"value": t.value, "params": t.params} for s, t in best.items()
            },
        }
        output.print_data(report)
        return
    output.print_table(
        f"Each site's best of {_TRIALS} trials, read from its own storage",
        ["site", "log-loss", *server.federation.space.parameters],
        [
            [site, *map(_cell, [trial.value, *trial.params.values()])]
            for site, trial in best.items()
        ],
    )
    typer.echo(
        f"The rounds cost ε = {output.upper_bound(server.epsilon)}, "
        f"with δ = {_DELTA:g}. With so few sites the noise hides\nmost of what they "
        "share; `fedbotorch demo` shows what many sites gain."
    )


def _cell(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
