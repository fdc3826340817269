"""`fedbotorch init`, `budget` and `rehearse`: write a federation file and assess it."""

import json
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import fedbotorch as fb
from fedbotorch.cli import files, output
from fedbotorch.cli.options import Workers, split
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import writing
from fedbotorch.formats.export import cell
from fedbotorch.privacy.guarantee import DELTA, EPSILON, upper_bound

Sites = Annotated[
    int | None, typer.Option(help="The number of sites; by default the file's.")
]
Epsilon = Annotated[
    float | None,
    typer.Option(help=f"The privacy budget; by default the file's, or {EPSILON:g}."),
]
Secure = Annotated[
    bool,
    typer.Option(
        "--secure",
        help="Plan a secure sum, with the file's holders or else 5. The shared GP then "
        "takes the place of ballots.",
    ),
]
Method = Annotated[
    str | None, typer.Option(help="The method; by default the file's, or ballots.")
]
# Click does not wrap a paragraph that starts with \b.
BUDGET_JSON = """\b
The JSON has these keys. Those that do not apply are null.
  method, sites, rounds, epsilon, delta
      The terms.
  replacement_epsilon
      The ε for replacing one site's data by any other data.
  options, truth_chance
      The number of settings on a ballot, and the chance that a vote is true.
  best_guess
      How often someone who knows all of a site's data but one record, which
      decides its vote, guesses that record right.
  public_settings
      The settings on the ballot of --site, or the common ones.
  best_method
      Which of ballots and shared-gp was measured to gain more with this many
      sites at this ε.
  verdict
      One of drowned (by the noise), gain and clear-gain. FTS and your own
      methods get drowned or above-noise, which promises no gain. With no gain
      to weigh, it is common, no-privacy, nothing-shared or one-site.
  epsilon_for_gain, epsilon_for_clear_gain, sites_for_gain
      The values at which the verdict changes.
  noise_multiplier, sample_rate, accountant, noise_factor
      The terms of a noised sum. The factor is 1, except in a secure sum.
  relative_noise, relative_noise_limit
      The noise in the released mean, and the most at which a gain was
      measured. For FTS and your own methods, they are the norm of the noise
      divided by that of a clipped update, and 1.
"""
REHEARSAL_JSON = (
    "The JSON has seeds, and under relations each case's correlation, gain and "
    "standard_error."
)
_TOML = Path("federation.toml")
_NEXT_STEPS = """
Give each site a copy, and agree on a BOARD: a folder or a URL that all can write to.
Each site then runs one script, with its NAME and its own `train`:

    import fedbotorch as fb
    federation = fb.Federation.load({literal})
    tuner = fb.Tuner(federation, NAME, storage="site.db", board=BOARD{key})
    tuner.optimize(train)

From a shell, it runs `fedbotorch site init site.db {quoted} NAME{key_option}`,
and `fedbotorch site sync site.db BOARD` after each trial."""
_OUTLOOKS = {
    "clear-gain": "Expect a clear gain over tuning alone, if the sites are related.",
    "gain": "Expect a modest gain over tuning alone, if the sites are related.",
    "above-noise": "The noise is smaller than an update. Simulate to see the gain.",
    "common": "All sites vote on the same settings. ε covers their votes, and not the "
    "joint training.",
    "nothing-shared": "Nothing is shared, so no privacy is spent.",
}
_BEST = {
    "ballots": "ballots, for this many sites at this ε",
    "shared-gp": "shared-gp, for this many sites at this ε. It needs a delta, rounds, "
    "and a trusted server or a secure sum",
}
_FEW_VOTES = (
    "the votes are too few, or too noisy, to teach much: expect little or no gain from "
    "sharing. Add sites or raise epsilon."
)
_WARNINGS = {
    "drowned": "the noise will drown the signal: expect little or no gain over "
    "tuning alone. Add sites or raise epsilon.",
    "no-privacy": output.NO_PRIVACY,
    "one-site": "one site has nobody to learn from, whatever the budget.",
}


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = _TOML,
    sites: Annotated[
        str | None,
        typer.Option(help="Names with commas, or a count.", show_default="30"),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(help="Trials for each site.", show_default="30")
    ] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(help="The privacy budget.", show_default=f"{EPSILON:g}"),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="What the sites share, such as ballots, shared-gp or fts-de. By "
            "default ballots, or shared-gp with --secure."
        ),
    ] = None,
    keys: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="To sign ballots: the folder with each site's NAME.pub."
        ),
    ] = None,
    flower: Annotated[
        bool,
        typer.Option(
            "--flower",
            help="Also write a Flower app beside FILE. If FILE exists and no other "
            "option states a term, it is kept as it is.",
        ),
    ] = False,
    force: files.Force = False,
    secure: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For a secure sum: the folder with each NAME.pub."
        ),
    ] = None,
    holders: Annotated[
        str | None,
        typer.Option(help="Who adds the noise in a secure sum: names with commas."),
    ] = None,
) -> None:
    """Write a commented federation file for a new campaign.

    Edit the file before you give it to the sites. Each run gives the campaign a new
    name, so that no message of an earlier campaign is taken for one of its own.

    With --keys or --secure, and no --sites, every NAME.pub in the folder is a site.
    --secure needs --holders, since the promise holds only while no two of them collude.
    """
    from fedbotorch.federation import template
    from fedbotorch.integrations.flower.config import write_app

    if holders is not None and secure is None:
        raise ArgumentError("--holders needs --secure, the folder of public keys")
    if secure is not None and not holders:
        raise ArgumentError(
            "--secure needs --holders, the parties that add the noise. The promise "
            "fails if two of them collude, so name about five that would not, such as "
            "outside bodies"
        )
    is_stated = {sites, trials, epsilon, method, keys, secure} != {None}
    if flower and file.exists() and not is_stated:
        fb.Federation.load(file)
    else:
        if file.suffix.lower() == ".json":
            raise ArgumentError(f"init writes TOML, so call it {file.stem}.toml")
        roster, table = None if sites is None else _roster(sites), None
        listed = None if keys is None else template.public_keys(keys, roster)
        if secure is not None and holders:
            table = {
                "colluding": 1,
                "sites": (senders := template.public_keys(secure, roster)),
                "holders": template.public_keys(secure, split(holders)),
            }
            roster = list(senders) if roster is None else roster
        roster = list(listed) if listed and roster is None else roster
        text = template.filled(
            roster, trials, epsilon, table, keys=listed, method=method
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        writing.write(file, text, force=force)
        output.note(f"Wrote {file}. Edit it, then run: fedbotorch budget {file}")
        federation = fb.Federation.load(file)
        if federation.has_ballots and federation.rounds and not flower:
            output.note(_next_steps(file, is_signed=keys is not None))
        _assess(federation)
    if flower:
        for path in write_app(file.parent, file):
            output.note(f"Wrote {path}.")


def _next_steps(file: Path, *, is_signed: bool) -> str:
    key = ', key=fb.secure.Key.load("NAME.key")' if is_signed else ""
    return _NEXT_STEPS.format(
        literal=json.dumps(str(file), ensure_ascii=False),
        quoted=shlex.quote(str(file)),
        key=key,
        key_option=" --key NAME.key" if is_signed else "",
    )


def _assess(federation: "fb.Federation") -> None:
    """State the promise's condition, and warn of terms that cannot gain."""
    from fedbotorch.planning.outlook import outlook

    if secure := federation.secure:
        named = (f"{n} (a site)" if n in secure.sites else n for n in secure.holders)
        output.note(
            f"The promise holds only while at most {secure.colluding} of these holders "
            f"colludes against a site: {', '.join(named)}."
        )
    _warn_of(outlook(federation))


def _warn_of(plan: dict[str, Any]) -> None:
    if plan["verdict"] == "drowned" and plan["options"] is not None:
        output.warn(_FEW_VOTES)
    elif warning := _WARNINGS.get(plan["verdict"]):
        output.warn(warning)


def _roster(sites: str) -> int | list[str]:
    names = [name.strip() for name in sites.split(",")]
    is_count = len(names) == 1 and re.fullmatch(r"-?\d{1,99}", names[0])
    return int(names[0]) if is_count else names


def budget(
    file: Annotated[
        Path | None,
        typer.Argument(help="A federation file. Without one, give --sites."),
    ] = None,
    sites: Sites = None,
    epsilon: Epsilon = None,
    noise_multiplier: Annotated[
        float | None,
        typer.Option(
            help="Find the ε of this noise, in place of --epsilon. The shared GP then "
            "takes the place of ballots."
        ),
    ] = None,
    delta: Annotated[
        float | None, typer.Option(help=f"δ; by default the file's, or {DELTA}.")
    ] = None,
    secure: Secure = False,
    method: Method = None,
    site: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show this site's public settings too."),
    ] = None,
    as_json: output.AsJson = False,
) -> None:
    """Say what a plan's privacy means, and whether it can gain.

    It checks the terms, and names the best method for them. The options override the
    file's terms. A gain also needs related sites, which this command cannot check.
    """
    if file is None and site is not None:
        raise ArgumentError("--site needs a federation file")
    if file is None and sites is None:
        raise ArgumentError("give a federation file, or --sites")
    if epsilon is not None and noise_multiplier is not None:
        raise ArgumentError("give --epsilon or --noise-multiplier, not both")
    from fedbotorch.planning.outlook import outlook, proposed

    changes: dict[str, Any] = {} if delta is None else {"delta": delta}
    if epsilon is not None or noise_multiplier is not None:
        changes |= {"epsilon": epsilon, "noise_multiplier": noise_multiplier}
    plan = outlook(proposed(file, sites, changes, secure, method), site)
    output.show(plan, as_json, _print_outlook)
    _warn_of(plan)


def _print_outlook(plan: dict[str, Any]) -> None:
    """Print the lines that apply. Each is a template over the keys of `plan`."""
    from fedbotorch.planning.outlook import as_chance

    epsilons = [key for key in plan if "epsilon" in key and plan[key] is not None]
    shown = plan | {key: upper_bound(plan[key]) for key in epsilons}
    facts = {"method": "{method}", "sites": "{sites:,}", "rounds": "{rounds}"}
    facts["ε"] = "{epsilon}"
    if plan["options"] is not None:
        del facts["rounds"]
        facts["settings on a ballot"] = "{options}"
    if plan["best_guess"] is not None:
        shown |= {key: as_chance(plan[key]) for key in ("truth_chance", "best_guess")}
        facts |= {
            "ε": "{epsilon}, with no δ, against everyone else together",
            "a vote is true": "{truth_chance} of the time",
            "the best guess": "is right {best_guess} of the time, for someone who "
            "knows all of a site's data but one record that decides its vote",
        }
    if plan["relative_noise"] is not None:
        facts |= {
            "ε": "{epsilon} at δ = {delta:g} ({accountant})",
            "replacement ε": "{replacement_epsilon}, if a site's data is swapped for "
            "any other",
            "noise multiplier": "{noise_multiplier:.4g}",
            "sample rate": "{sample_rate:g}",
        }
        if plan["replacement_epsilon"] == plan["epsilon"]:
            del facts["replacement ε"]
        if plan["noise_factor"] != 1:
            facts["secure sum"] = "the holders add {noise_factor:.4g} times that noise"
        if plan["sites_for_gain"] is None:
            facts["noise in a broadcast"] = (
                "{relative_noise:.3g} times the size of a clipped update"
            )
        else:
            facts["noise in the mean"] = (
                "{relative_noise:.3g}; a gain needs at most {relative_noise_limit:.3g}"
            )
    if plan["sites_for_gain"] is None:
        if plan["epsilon_for_gain"] is not None:
            facts["the two are equal at"] = "ε = {epsilon_for_gain}"
    elif plan["epsilon_for_gain"] is not None:
        facts["a gain appears"] = (
            "from ε = {epsilon_for_gain} with these sites, or from "
            "{sites_for_gain:,g} sites at this ε"
        )
    if plan["epsilon_for_clear_gain"] is not None:
        facts["a gain is clear"] = "from ε = {epsilon_for_clear_gain}"
    facts["best method"] = _BEST.get(plan["best_method"], "")
    output.print_facts({k: v.format_map(shown) for k, v in facts.items()})
    if settings := plan["public_settings"]:
        names = list(dict.fromkeys(name for each in settings for name in each))
        rows = [
            [number, *(cell(each[n], 4) if n in each else "" for n in names)]
            for number, each in enumerate(settings)
        ]
        output.print_table("\nThe public settings", ["choice", *names], rows)
    if advice := _OUTLOOKS.get(plan["verdict"]):
        typer.echo(advice if settings else f"\n{advice}")


def rehearse(
    file: Annotated[Path, typer.Argument(help="A federation file.")],
    sites: Sites = None,
    epsilon: Epsilon = None,
    secure: Secure = False,
    method: Method = None,
    seeds: Annotated[int, typer.Option(min=2, help="Runs of each case.")] = 12,
    workers: Workers = 1,
    as_json: output.AsJson = False,
) -> None:
    """Try a federation on made-up sites, before any data is touched.

    It prints the share of regret that sharing saves over tuning alone, for sites that
    are close, loosely related or unrelated. A made-up loss is a smooth random function
    in which a few parameters matter most. Two sites' losses correlate by 0.85, 0.5 or
    0. Real sites can gain much more, or nothing.

    It keeps the file's space, method, privacy, schedule, steps and starts, unless an
    option overrides them. It has one objective and no limits, and sites times trials
    may be at most 50,000. In a small space a few hard seeds dominate, so raise --seeds.
    """
    from fedbotorch.planning import outlook, rehearsal

    changes = {} if epsilon is None else {"epsilon": epsilon, "noise_multiplier": None}
    federation = outlook.proposed(file, sites, changes, secure, method)
    rehearsal.check_rehearsable(federation)
    if len(federation.objective.required) > 1:
        output.note("The made-up sites have one objective and no limits.")
    with output.progress_bars() as bars:
        gains = rehearsal.rehearse(federation, seeds, workers=workers, bars=bars)
    rows = [(name, rehearsal.RELATIONS[name], gain) for name, gain in gains.items()]
    if as_json:
        relations = {
            name: {"correlation": correlation, "gain": mean, "standard_error": error}
            for name, correlation, (mean, error) in rows
        }
        output.print_data({"seeds": seeds, "relations": relations})
        return
    no_regret = "none: tuning alone finds the best"
    output.print_table(
        f"The regret that sharing saves: mean{output.spread(seeds, 'seed')}",
        ["sites", "correlation", "gain over tuning alone"],
        [[name, f"{c:g}", gain.as_percent(0) or no_regret] for name, c, gain in rows],
    )
    typer.echo("A real problem can gain much more, or nothing: see docs/training.md.")
