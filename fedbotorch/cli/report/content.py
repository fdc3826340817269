"""What a report says.

The template sees a `Page` and never a store, so it cannot show who took part, what was
clipped or left out, or any trial.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fedbotorch import __version__
from fedbotorch._store import now
from fedbotorch.cli import files, output, planner, server_views
from fedbotorch.cli.server import reconciled
from fedbotorch.federation import Federation, document, terms
from fedbotorch.privacy.budget import Privacy, spent
from fedbotorch.server import Ledger
from fedbotorch.server.entries import Entry
from fedbotorch.tuner import Tuner

_NO_NOISE = "No privacy: the terms ask for no noise, so broadcasts expose the updates."
_SEEDED = (
    "No privacy: noise came from an insecure seed, which is for tests. Anyone who "
    "guesses the seed can remove the noise."
)
# An accountant can take a second for each total.
_MAX_TOTALS = 50


class Release(NamedTuple):
    """A row of the page. `total` is the ε of this release and those before it."""

    round: int
    noise_multiplier: float
    sample_rate: float
    total: float
    insecure: bool = False
    campaign: str = ""
    time: str = ""
    digest: str = ""


class Sent(NamedTuple):
    round: int
    time: str
    trials: int
    numbers: int
    digest: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Page:
    """The content of a report, whose `kind` is "server", "site" or "ledger".

    Attributes:
        epsilon: What the promise says: for a server or a ledger the cost so far, and
            for a site, which may not have every broadcast, that of all rounds.
        ledger: As `server ledger --json` prints it.
    """

    kind: str
    subject: str
    alarms: list[str]
    epsilon: float
    replacement_epsilon: float
    delta: float | None
    releases: list[Release]
    federation: Federation | None = None
    ledger: dict[str, Any] | None = None
    sent: list[Sent] = field(default_factory=list)


def of_server(path: Path) -> Page:
    server = reconciled(path)
    federation, entries, ledger = server.federation, server._entries(), server.ledger
    digests = {each.round: files.digest_of(each) for each in server.broadcasts}

    def cost(some: Sequence[Entry], sensitivity: float = 1.0) -> float:
        if any(entry.insecure for entry in some):
            return math.inf
        charges = [entry.charge for entry in some]
        return spent(federation.privacy, charges, sensitivity=sensitivity)

    book = None if ledger is None else server_views.ledger_status(ledger)
    alarms = _alarms(federation) + [_SEEDED] * any(each.insecure for each in entries)
    return Page(
        kind="server",
        subject=federation.name or "unnamed campaign",
        alarms=alarms or _ledger_alarms(book),
        epsilon=cost(entries),
        replacement_epsilon=cost(entries, 2.0),
        delta=None if federation.privacy is None else federation.privacy.delta,
        releases=[
            each._replace(digest=digests[each.round])
            for each in _releases(entries, cost)
        ],
        federation=federation,
        ledger=book,
    )


def of_ledger(path: Path) -> Page:
    ledger = Ledger(path)
    book, entries = server_views.ledger_status(ledger), ledger._entries()
    return Page(
        kind="ledger",
        subject="all campaigns in a ledger",
        alarms=_ledger_alarms(book),
        epsilon=ledger._cost(entries),
        replacement_epsilon=ledger._cost(entries, sensitivity=2.0),
        delta=ledger.delta,
        releases=_releases(entries, ledger._cost),
        ledger=book,
    )


def of_site(path: Path) -> Page:
    tuner = Tuner._open(path)
    federation, received = tuner.federation, tuner.broadcasts
    noise = federation.noise_multiplier
    rate = federation.method.sample_rate if noise else 1.0
    totals = _totals(len(received), lambda count: planner.cost(federation, count))
    return Page(
        kind="site",
        subject=f"site {tuner.site}",
        alarms=_alarms(federation),
        epsilon=planner.cost(federation),
        replacement_epsilon=planner.cost(federation, noise_factor=0.5),
        delta=None if federation.privacy is None else federation.privacy.delta,
        releases=[
            Release(each.round, noise, rate, total, digest=files.digest_of(each))
            for each, total in zip(received, totals, strict=True)
        ],
        federation=federation,
        sent=[
            Sent(
                round=update.round,
                time=time,
                trials=trials,
                numbers=len(update.vector),
                digest=files.digest_of(update),
                text=files.text_of(update),
            )
            for update, trials, time in tuner._sent()
        ],
    )


PAGES = {"server store": of_server, "ledger": of_ledger, "tuner store": of_site}


def render(page: Page) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["bound"] = output.upper_bound
    templates.filters["utc"] = lambda time: time[:19].replace("T", " ")
    federation = page.federation
    planned = planner.cost(federation) if federation else page.epsilon
    return templates.get_template("page.html").render(
        page=page,
        terms=federation and document.of(federation),
        planned=planned,
        holds=math.isfinite(page.epsilon + planned),
        factor=math.exp(page.epsilon) if page.epsilon < 700 else None,
        weaknesses=_weaknesses(page),
        has_blocks=len(page.releases) > _MAX_TOTALS,
        version=__version__,
        now=now(),
    )


def _weaknesses(page: Page) -> list[str]:
    """The warning that whoever chose a large δ was given."""
    if page.delta is None:
        return []
    sites = len(page.federation.sites) if page.federation else 1
    with warnings.catch_warnings(record=True, action="always") as caught:
        terms.warn_of_large_delta(Privacy(epsilon=1.0, delta=page.delta), sites)
    return [str(each.message) for each in caught]


def _alarms(federation: Federation) -> list[str]:
    """The accountants give no bound for a mere trace of noise either."""
    if math.isfinite(planner.cost(federation)):
        return []
    is_trace = federation.privacy is not None
    return [
        "No privacy: the noise is too small for any bound." if is_trace else _NO_NOISE
    ]


def _ledger_alarms(book: dict[str, Any] | None) -> list[str]:
    return [
        f"No privacy for this data: the ledger's campaign "
        f"{output.campaign(each['name'], each['fingerprint'])} "
        + (
            "took its noise from an insecure seed."
            if each["insecure"]
            else "had too little noise, or none."
        )
        for each in (book["campaigns"] if book else ())
        if math.isinf(each["epsilon"])
    ]


def _releases(
    entries: Sequence[Entry], cost: Callable[[Sequence[Entry]], float]
) -> list[Release]:
    totals = _totals(len(entries), lambda count: cost(entries[:count]))
    return [
        Release(
            round=entry.round,
            noise_multiplier=entry.noise_multiplier,
            sample_rate=entry.sample_rate,
            total=total,
            insecure=entry.insecure,
            campaign=entry.name or "unnamed",
            time=entry.time,
        )
        for entry, total in zip(entries, totals, strict=True)
    ]


def _totals(releases: int, cost: Callable[[int], float]) -> list[float]:
    """A bound after each release. In a long list, that at the end of its block."""
    size = max(1, math.ceil(releases / _MAX_TOTALS))
    ends = range(size, releases + size, size)
    by_block = [cost(min(end, releases)) for end in ends]
    return [by_block[number // size] for number in range(releases)]
