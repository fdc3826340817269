"""`fedbotorch flower ...`, and the app that `fedbotorch init --flower` writes."""

import typer

from fedbotorch.cli.flower_app import write_app
from fedbotorch.cli.flower_demo import demo

__all__ = ["app", "write_app"]

app = typer.Typer(help="Sites and a server, over Flower.", no_args_is_help=True)
app.command()(demo)
