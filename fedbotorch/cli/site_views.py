"""A site's trials and progress, as the `site` commands print them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from fedbotorch.cli import output
from fedbotorch.formats.export import cell
from fedbotorch.privacy.entries import campaign_label
from fedbotorch.trial import Trial

if TYPE_CHECKING:
    from fedbotorch.tuner import Tuner


def print_trial(trial: Trial, as_json: bool) -> None:
    if as_json:
        output.print_data(asdict(trial))
        return
    score = "" if trial.value is None else f": {trial.value}"
    typer.echo(f"trial {trial.id}{score}")
    for name, value in trial.params.items():
        typer.echo(f"{name} = {json.dumps(value, ensure_ascii=False)}")


def print_trials(tuner: "Tuner", trials: Sequence[Trial]) -> None:
    names = list(tuner.federation.space.parameters)
    rows = [
        [
            str(trial.id),
            trial.state,
            "" if trial.value is None else cell(trial.value, 6),
            *(cell(trial.params[name], 6) for name in names),
            trial.reason or str(trial.metadata.get("source", "")),
        ]
        for trial in trials
    ]
    header = ["trial", "state", "value", *names, "note"]
    output.print_table(f"Trials of site {tuner.site!r}", header, rows)


def print_status(state: dict[str, Any]) -> None:
    output.print_facts(
        {
            "site": state["site"],
            "federation": campaign_label(state["name"], state["fingerprint"]),
            "trials": f"{state['finished']} finished, {state['remaining']} left, "
            f"{state['imported']} imported",
            "pending": ", ".join(map(str, state["pending"])) or "none",
        }
    )
    rows = [
        [
            str(each["round"]),
            str(each["after_trials"]),
            each["update"],
            "received" if each["received"] else "not yet",
        ]
        for each in state["rounds"]
    ]
    if rows:
        output.print_table("", ["round", "after trials", "update", "broadcast"], rows)
