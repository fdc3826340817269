"""`fedbotorch flower`: starts Flower's programs, or a whole deployment as a demo."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from fedbotorch import checks as check
from fedbotorch.cli import output
from fedbotorch.errors import FedBoTorchError
from fedbotorch.formats.export import cell
from fedbotorch.privacy.guarantee import DELTA, upper_bound

if TYPE_CHECKING:
    from fedbotorch.server import Server
    from fedbotorch.tuner import Tuner

app = typer.Typer(help="Run a federation over Flower.", no_args_is_help=True)


def _pass_through(name: str, program: str) -> None:
    @app.command(
        name,
        help=f"Run {program} with the given arguments, and its telemetry off.",
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    )
    def start(context: typer.Context) -> None:
        check.extra("flwr", "flower", f"fedbotorch flower {name}")
        from fedbotorch.integrations.flower.programs import become

        become(program, context.args)


_pass_through("superlink", "flower-superlink")
_pass_through("supernode", "flower-supernode")
_pass_through("flwr", "flwr")


@app.command()
def demo(
    sites: Annotated[int, typer.Option(min=2, max=8, help="The number of sites.")] = 3,
    folder: Annotated[
        Path | None, typer.Option(help="Keep the files and logs in this new folder.")
    ] = None,
    as_json: output.AsJson = False,
    secure: Annotated[
        bool, typer.Option("--secure", help="Use a secure sum, held by all sites.")
    ] = False,
) -> None:
    """Start a SuperLink and SuperNodes on loopback, tune an MLP, and stop them.

    It uses TLS and node keys, and charges none of your own ledgers. Ctrl-C or an error
    stops every process too. It needs Linux, macOS or WSL.
    """
    check.extra("flwr", "flower", "fedbotorch flower demo")
    from fedbotorch.bench.demos import over_flower
    from fedbotorch.integrations.flower.demo import Demo
    from fedbotorch.secure import Key

    with TemporaryDirectory(prefix="fedbotorch-") as temporary:
        root = folder or Path(temporary, "demo")
        try:
            root.mkdir(parents=True)
        except OSError as error:
            raise FedBoTorchError(f"cannot make {root}: {error.strerror}") from None
        output.note(f"{sites} sites each tune their own MLP on digits.")
        keys = {str(site): Key.generate() for site in range(sites) if secure}
        federation, sources = over_flower(sites, keys)
        parties = Demo(root.resolve(), federation, sources, keys)
        with output.progress_bars() as add_bar:
            rounds = add_bar("rounds released")
            bars = {t: add_bar(f"trials at site {t.site}") for t in parties.tuners}

            def show_progress() -> None:
                rounds(len(parties.server.broadcasts), len(federation.schedule))
                for tuner, bar in bars.items():
                    bar(len(tuner.trials), federation.trials)

            parties.run(output.note, show_progress)
        output.note("Every process has been stopped.")
        _print(parties.server, parties.tuners, as_json)


def _print(server: "Server", tuners: list["Tuner"], as_json: bool) -> None:
    best = {tuner.site: trial for tuner in tuners if (trial := tuner.best)}
    delta = 0.0 if server.federation.has_ballots else DELTA
    if as_json:
        cost = {"epsilon": server.epsilon, "delta": delta}
        results = {s: {"value": t.value, "params": t.params} for s, t in best.items()}
        output.print_data({**cost, "rounds": len(server.broadcasts), "best": results})
        return
    trials = server.federation.trials
    output.print_table(
        f"Each site's best of {trials} trials, read from its own storage",
        ["site", "log-loss", *server.federation.space.parameters],
        [
            [site, *(cell(each, 3) for each in (trial.value, *trial.params.values()))]
            for site, trial in best.items()
        ],
    )
    epsilon = upper_bound(server.epsilon)
    typer.echo(
        f"The rounds cost ε = {epsilon}, with δ = {delta:g}. With so few sites the "
        "noise hides most of what they share."
        if delta
        else f"Each site sent one ballot, which cost it ε = {epsilon}."
    )
    typer.echo("`fedbotorch demo` shows what more sites gain.")
