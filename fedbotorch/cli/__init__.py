"""The `fedbotorch` command. Commands import torch when they run, so help is quick."""

import gc
import io
import sys
from typing import Annotated

import typer
import typer.core

from fedbotorch import __version__
from fedbotorch.cli import (
    bandit,
    bandit_bench,
    bench,
    campaign,
    flower,
    gossip,
    planning,
    report,
    secure,
    server,
    site,
)
from fedbotorch.cli.exits import Commands
from fedbotorch.cli.options import Plugins, load_plugins

app = typer.Typer(
    cls=Commands,
    help="Private federated Bayesian optimisation.\n\n"
    "Start a campaign with `fedbotorch init`, and check it with `fedbotorch budget`. "
    "Each site then runs `fedbotorch site`, or a Tuner in Python.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"fedbotorch {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version."
)


@app.callback()
def _start(plugin: Plugins = None, version: Annotated[bool, _VERSION] = False) -> None:
    load_plugins(plugin)


app.command()(campaign.demo)
app.command()(planning.init)
app.command(epilog=planning.BUDGET_JSON)(planning.budget)
app.command(epilog=planning.REHEARSAL_JSON)(planning.rehearse)
app.add_typer(site.app, name="site")
app.add_typer(server.app, name="server")
app.command()(secure.keys)
app.add_typer(secure.app, name="holder")
app.command()(report.report)
app.add_typer(flower.app, name="flower")
app.command()(bandit.bandit)
app.add_typer(gossip.app, name="gossip")
bench.app.add_typer(bandit_bench.app)
app.add_typer(bench.app, name="bench")


def main() -> None:
    # Importing torch and BoTorch makes many objects and little garbage.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has no ε, and a file's name need not be Unicode.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Typer 0.20, the newest that Flower allows, ignores `rich_markup_mode=None` in one
    # place: it would load rich, and print a backslash before each bracket.
    typer.core.HAS_RICH = False
    app(prog_name="fedbotorch")
