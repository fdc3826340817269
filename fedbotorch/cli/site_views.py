"""Prints a site's trials and status for the `site` commands."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import typer

import fedbotorch as fb
from fedbotorch.cli import output
from fedbotorch.formats.export import cell, counted
from fedbotorch.privacy.entries import campaign_label
from fedbotorch.privacy.guarantee import upper_bound
from fedbotorch.trials import Trial

_SHOWN_PARAMETERS = 5


def _as_data(trial: Trial) -> dict[str, Any]:
    data = asdict(trial)
    directory = data.pop("_directory")
    return data | {"step": trial.step, "directory": directory}


def print_trial(trial: Trial, as_json: bool) -> None:
    if as_json:
        output.print_data(_as_data(trial))
        return
    score = "" if trial.value is None else f": {trial.value}"
    if trial.state == "pending" and trial.step:
        score = f", after step {trial.step}"
    typer.echo(f"trial {trial.id}{score}")
    for name, value in trial.params.items():
        output.line(f"{name} = {json.dumps(value, ensure_ascii=False)}")


def print_trials(tuner: "fb.Tuner", trials: Sequence[Trial], as_json: bool) -> None:
    if as_json:
        output.print_data({"trials": [_as_data(trial) for trial in trials]})
        return
    spec, names = tuner.federation.objective, list(tuner.federation.space.parameters)
    steps = ["steps"] if spec.steps else []
    rows = [
        [
            trial.id,
            trial.state,
            *(trial.step for _ in steps),
            *_cells(spec.metrics_of(trial), spec.required),
            *_cells(trial.params, names),
            trial.reason or trial.metadata.get("source", ""),
        ]
        for trial in trials
    ]
    header = ["trial", "state", *steps, *spec.required, *names, "note"]
    output.print_table(f"Trials of site {tuner.site!r}", header, rows)


def _cells(values: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    return [cell(values[name], 6) if name in values else "" for name in names]


def print_status(state: dict[str, Any]) -> None:
    facts = {
        "site": state["site"],
        "federation": campaign_label(state["name"], state["fingerprint"]),
        "trials": f"{state['finished']} finished, {state['remaining']} left, "
        f"{state['imported']} imported",
        "cost": state["steps"]
        and f"{state['cost']:.2f} full trainings; {state['stopped']} trials stopped, "
        f"{state['paused']} paused",
        "pending": ", ".join(map(str, state["pending"])) or "none",
        "enqueued": state["enqueued"],
        "best": _best(state),
        "waits for": state["waiting_for"],
        "ballots": _ballots(state),
        "spent": total(state),
        **_diagnostics(state["diagnostics"]),
    }
    output.print_facts(facts)
    arrival = {True: "received", False: "not yet"}
    rows = [
        [each["round"], each["after_trials"], each["update"], arrival[each["received"]]]
        for each in state["rounds"]
    ]
    if rows and state["ballots"] is None:
        output.print_table("", ["round", "after trials", "update", "broadcast"], rows)


def _ballots(state: dict[str, Any]) -> str | None:
    if state["ballots"] is None or not state["rounds"]:
        return None
    own = {"made": "has voted", "due": "is due to vote", "later": "votes later"}
    return f"{state['ballots']} read; this site {own[state['rounds'][0]['update']]}"


def _best(state: dict[str, Any]) -> str | None:
    if (best := state["best"]) is None:
        return state["why_no_best"] and f"none: {state['why_no_best']}"
    error = "" if best["error"] is None else f" ± {best['error']:.2g}"
    return (
        f"trial {best['id']} scored {best['value']:.6g}; the model estimates "
        f"{best['estimate']:.4g}{error} for its setting"
    )


def total(state: dict[str, Any]) -> str:
    """Say what all the campaigns in a site's ledger cost, for replaced data."""
    if (ledger := state["ledger"]) is None:
        return "an unknown ε, since its ledger cannot be opened"
    campaigns = counted(len(ledger["campaigns"]), "campaign")
    epsilon = upper_bound(ledger["replacement_epsilon"])
    return f"ε = {epsilon} in {campaigns}, by {ledger['file']}"


def _diagnostics(found: dict[str, Any]) -> dict[str, str]:
    trust, agreement = found["trust"], found["agreement"]
    leading = list(found["importance"].items())[:_SHOWN_PARAMETERS]
    early = ", ".join(f"{r:+.2f} at step {n}" for n, r in found["early_scores"].items())
    return {
        "trust": "" if trust is None else f"{trust:.0%} that the sites are related",
        "agreement": ""
        if agreement is None
        else f"{agreement:+.2f}, the broadcasts' correlation with these trials",
        "importance": ", ".join(f"{name} {share:.0%}" for name, share in leading),
        "early scores": early and f"{early}, with the final ones",
    }
