"""The `fedbotorch` command. Commands import torch when they run, so help is quick."""

import io
import sys

import typer

from fedbotorch.cli import (
    bandit,
    bandit_bench,
    bench,
    budget,
    demo,
    flower,
    gossip,
    init,
    plain_help,
    report,
    server,
    site,
)
from fedbotorch.cli.exits import Commands

app = typer.Typer(
    cls=Commands,
    help="Private federated Bayesian optimisation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(bench._load_plugins)
app.command()(demo.demo)
app.command()(init.init)
app.command()(budget.budget)
app.add_typer(site.app, name="site")
app.add_typer(server.app, name="server")
app.command()(report.report)
app.add_typer(flower.app, name="flower")
app.command()(bandit.bandit)
app.add_typer(gossip.app, name="gossip")
bench.app.add_typer(bandit_bench.app)
app.add_typer(bench.app, name="bench")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has no ε, and a file's name need not be Unicode.
        sys.stdout.reconfigure(errors="backslashreplace")
    plain_help.keep_rich_out()
    app(prog_name="fedbotorch")
