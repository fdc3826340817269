"""`fedbotorch gossip`: run one real site of a federated bandit."""

import json
import logging
import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbotorch.cli import output
from fedbotorch.errors import ArgumentError, printable
from fedbotorch.formats.table import parse_number
from fedbotorch.privacy.guarantee import upper_bound

if TYPE_CHECKING:
    from fedbotorch.bandits import Agent

app = typer.Typer(
    help="Find the best arm with other machines, with no server.", no_args_is_help=True
)


@app.command()
def keys(
    file: Annotated[Path, typer.Argument(help="The secret key. It is never replaced.")],
    as_json: output.AsJson = False,
) -> None:
    """Make this site's secret key, and print the public key for the network file."""
    from fedbotorch.integrations.zmq import make_key

    public = make_key(file)
    typer.echo(json.dumps({"key": public}) if as_json else f'key = "{public}"')


@app.command()
def run(
    network: Annotated[Path, typer.Argument(help="The sites' shared TOML file.")],
    key: Annotated[Path, typer.Option(metavar="FILE", help="This site's secret key.")],
    storage: Annotated[
        Path,
        typer.Option(metavar="FILE", help="The file that the node resumes from."),
    ],
    bind: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Listen here, such as tcp://0.0.0.0:7000, if the site's address is a "
            "host name or a gateway's.",
        ),
    ] = None,
    interval: Annotated[float, typer.Option(help="Seconds between messages.")] = 1.0,
    linger: Annotated[
        float,
        typer.Option(min=0, help="Seconds to go on gossiping after the last pull."),
    ] = math.inf,
    as_json: output.AsJson = False,
) -> None:
    """Run this site's node: it prints an arm, reads its reward as a line, and so on.

    A reward lies between 0 and 1, and is stored before the next arm is printed. With
    --json, each prompt is a line such as {"step": 1, "arm": "small"}. When its input
    ends, the node prints its state and stops, and the same command resumes it.
    """
    import torch

    from fedbotorch.integrations.zmq import Node

    torch.set_num_threads(1)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("fedbotorch.gossip").setLevel(logging.INFO)
    with Node(network, key, storage=storage, bind=bind, interval=interval) as node:
        agent = node.agent
        with suppress(KeyboardInterrupt, EOFError):
            while agent.steps < agent.horizon:
                _pull(agent, as_json)
        _print_status(agent, as_json)
        if agent.steps == agent.horizon and linger:
            output.note("Still gossiping for the slower sites; Ctrl-C stops.")
            with suppress(KeyboardInterrupt):
                node.wait(linger)


def _pull(agent: "Agent", as_json: bool) -> None:
    step, arm = agent.steps + 1, agent.choose()
    prompt = {"step": step, "arm": arm}
    output.line(json.dumps(prompt) if as_json else f"pull {step}: {arm}")
    if not (line := sys.stdin.readline()):
        raise EOFError
    try:
        agent.observe(arm, parse_number("reward", line.strip()))
    except ArgumentError as error:
        # A program that is asked again might pull again, so exit instead.
        if not sys.stdin.isatty():
            raise
        output.note(f"Error: {error}")


def _print_status(agent: "Agent", as_json: bool) -> None:
    if as_json:
        names = ("site", "steps", "best", "active", "members", "pulls", "epsilon")
        output.print_data({name: getattr(agent, name) for name in names})
        return
    best, active = agent.best, agent.active
    rows = [
        [arm, f"{n:,}", "best" if arm == best else "open" if arm in active else "out"]
        for arm, n in agent.pulls.items()
    ]
    title = (
        f"{agent.site}: {agent.steps:,} of {agent.horizon:,} pulls, "
        f"ε = {upper_bound(agent.epsilon)} for each reward; "
        f"members: {', '.join(agent.members)}"
    )
    output.print_table(printable(title), ["arm", "pulls", "state"], rows)
