"""`fedbotorch init`: a federation file to edit."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from fedbotorch.cli import files, output
from fedbotorch.cli.budget import DELTA, EPSILON
from fedbotorch.errors import ArgumentError

_SITES, _TRIALS = "oslo,lyon,graz", 30
_PARAMETERS = [
    {"name": "lr", "type": "float", "low": 1e-4, "high": 1.0, "log": True},
    {"name": "width", "type": "int", "low": 8, "high": 256, "log": True},
    {"name": "activation", "type": "choice", "options": ["relu", "gelu"]},
]
_COMMENTS = {
    "": "A fedbotorch federation: what the sites and the server agree on. All of it "
    "is public, so choose none of it by looking at the sites' data.\n\n"
    "Edit it, check it with `fedbotorch budget FILE`, and give every party a copy. "
    "Changing a value after that makes it another federation.",
    "name": "Tells this campaign from others with the same terms.",
    "sites": 'The roster: names, or a count n for the names "0" to "n-1". List every '
    "site that may join, but no more: an absent site weakens the broadcasts.",
    "trials": "Trials for each site. The method decides when the rounds are, unless "
    "you add a line such as `schedule = [5, 8, 13]`: the trials before each round.",
    "initial": "How many of them are spread over the space before a model is used.",
    "direction": '"minimize" or "maximize" the score.',
    "method": '"shared-prior", "fts", "fts-de", or one that shares nothing: "alone", '
    '"alone-ts", "random". With settings: { name = "fts-de", regions = 8 }',
    "seed": "Keys the sites' draws. The server's noise never depends on it.",
    "privacy": "The promise to each site, for all its data and trials, over all "
    "broadcasts together.",
    "privacy.epsilon": "Less is more private, and noisier. To fix the noise instead, "
    "give noise_multiplier.",
    "privacy.delta": "The chance that the promise fails. Keep it far below 1 / sites.",
    "parameters": "What each site tunes: replace these examples with your own. A "
    '"float" or an "int" takes low and high, and may take log and step. A "choice" '
    "takes options.",
}


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path(
        "federation.toml"
    ),
    sites: Annotated[
        str | None, typer.Option(help="Names with commas, or a count.")
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(help="Trials for each site.", show_default=f"{_TRIALS}"),
    ] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="The budget.", show_default=f"{EPSILON:g}")
    ] = None,
    flower: Annotated[
        bool,
        typer.Option(
            "--flower", help="Write a Flower app too. An existing FILE is kept for it."
        ),
    ] = False,
    force: files.Force = False,
) -> None:
    """Write a commented federation file to edit."""
    from fedbotorch.federation import Federation, document
    from fedbotorch.federation.toml import to_toml

    if flower and file.exists() and (sites, trials, epsilon) == (None, None, None):
        Federation.load(file)
    else:
        if file.suffix.lower() == ".json":
            raise ArgumentError(f"init writes TOML, so call it {file.stem}.toml")
        terms = _terms(sites, trials, epsilon)
        federation = Federation(**document.arguments(terms))
        text = to_toml(terms | {"initial": federation.initial}, _COMMENTS)
        file.parent.mkdir(parents=True, exist_ok=True)
        files.write(file, text, force=force)
        output.note(f"Wrote {file}. Edit it, then run: fedbotorch budget {file}")
    if flower:
        from fedbotorch.cli.flower import write_app

        for path in write_app(file.parent, file):
            output.note(f"Wrote {path}.")


def _terms(
    sites: str | None, trials: int | None, epsilon: float | None
) -> dict[str, Any]:
    roster = [name.strip() for name in (_SITES if sites is None else sites).split(",")]
    is_count = len(roster) == 1 and re.fullmatch(r"-?\d{1,99}", roster[0])
    return {
        "version": 1,
        "name": "campaign-1",
        "sites": int(roster[0]) if is_count else roster,
        "trials": _TRIALS if trials is None else trials,
        "initial": None,
        "direction": "minimize",
        "method": "shared-prior",
        "seed": 0,
        "privacy": {"epsilon": EPSILON if epsilon is None else epsilon, "delta": DELTA},
        "parameters": _PARAMETERS,
    }
