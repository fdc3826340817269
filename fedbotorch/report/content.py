"""What a report says.

The template sees a `Page` and never a store, so it cannot show who took part, what was
clipped or left out, or any trial.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fedbotorch import keyed
from fedbotorch.federation import Federation
from fedbotorch.messages import Message, Update, digest_of
from fedbotorch.privacy.budget import REPLACEMENT, Charge, replacement
from fedbotorch.privacy.entries import Entry, campaign_label
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure.keys import Key
from fedbotorch.server.status import ledger_status, over_cap, reconciled
from fedbotorch.tuner import Tuner
from fedbotorch.tuner.records import Sent

_NO_NOISE = "No privacy: the terms ask for no noise, so broadcasts expose the updates."
_SEEDED = (
    "No privacy: noise came from an insecure seed, which is for tests. Anyone who "
    "guesses the seed can remove the noise."
)
# An accountant can take a second for each total.
MAX_TOTALS = 50


class Release(NamedTuple):
    """A row of the page. `total` is the ε of this release and those before it."""

    round: int
    charge: Charge
    total: float
    insecure: bool = False
    campaign: str = ""
    time: str = ""
    digest: str = ""


@dataclass(frozen=True, kw_only=True)
class Page:
    """The content of a report, whose `kind` is "plan", "server", "site" or "ledger".

    Attributes:
        epsilon: What the promise says: for a server or a ledger the cost so far, and
            for a plan or a site, which may lack broadcasts, that of all rounds.
        example: A made-up message of a site.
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
    example: Message | None = None

    @property
    def is_confidential(self) -> bool:
        return any(isinstance(each.update, Update) for each in self.sent)


def of_plan(path: Path) -> Page:
    plan = (federation := Federation.load(path)).plan
    totals = _totals(len(plan.rounds), plan.cost)
    return Page(
        kind="plan",
        subject=federation.name or "unnamed campaign",
        alarms=_alarms(federation),
        epsilon=plan.cost(),
        replacement_epsilon=plan.replacement_cost(),
        delta=None if federation.privacy is None else federation.privacy.delta,
        releases=[
            Release(r.number, r.charge, t)
            for r, t in zip(plan.rounds, totals, strict=True)
        ],
        federation=federation,
        example=_example(federation) if plan.rounds else None,
    )


def _example(federation: Federation) -> Message:
    round_, site = federation.plan.round(0), federation.sites[0]
    vector = keyed.normal(("example",), round_.shape[1])
    if federation.secure is None:
        return round_.update(site, vector / vector.norm())
    return round_.secure.seal(site, Key.generate(), vector)


def of_server(path: Path) -> Page:
    server = reconciled(path)
    federation, entries, ledger = server.federation, server.entries(), server.ledger
    digests = {each.round: digest_of(each) for each in server.broadcasts}
    book = None if ledger is None else ledger_status(ledger)
    alarms = _alarms(federation)
    if server.insecure:
        alarms.append(_SEEDED)
    return Page(
        kind="server",
        subject=federation.name or "unnamed campaign",
        alarms=alarms or _ledger_alarms(book),
        epsilon=server.cost(entries),
        replacement_epsilon=server.cost(
            entries, sensitivity=replacement(federation.privacy)
        ),
        delta=None if federation.privacy is None else federation.privacy.delta,
        releases=[
            each._replace(digest=digests.get(each.round, ""))
            for each in _releases(entries, server.cost)
        ],
        federation=federation,
        ledger=book,
    )


def of_ledger(path: Path) -> Page:
    ledger = Ledger(path)
    book, entries = ledger_status(ledger), ledger.entries()
    return Page(
        kind="ledger",
        subject="all campaigns in a ledger",
        alarms=_ledger_alarms(book),
        epsilon=ledger.cost(entries),
        replacement_epsilon=ledger.cost(entries, sensitivity=REPLACEMENT),
        delta=ledger.delta,
        releases=_releases(entries, ledger.cost),
        ledger=book,
    )


def of_site(path: Path) -> Page:
    tuner = Tuner.open(path)
    federation, received = tuner.federation, tuner.broadcasts
    plan = federation.plan
    totals = _totals(len(received), plan.cost)
    book = ledger_status(ledger) if (ledger := tuner.ledger()) else None
    return Page(
        kind="site",
        subject=f"site {tuner.site}",
        alarms=_alarms(federation) or _ledger_alarms(book),
        epsilon=plan.cost(),
        replacement_epsilon=plan.replacement_cost(),
        delta=None if federation.privacy is None else federation.privacy.delta,
        releases=[
            Release(b.round, plan.round(b.round).charge, total, digest=digest_of(b))
            for b, total in zip(received, totals, strict=True)
        ],
        federation=federation,
        ledger=book,
        sent=tuner.sent(),
    )


PAGES = {
    "federation file": of_plan,
    "server store": of_server,
    "ledger": of_ledger,
    "tuner store": of_site,
}


def _alarms(federation: Federation) -> list[str]:
    """An alarm if the terms ask for no noise, or for too little to give any bound."""
    if math.isfinite(federation.plan.cost()):
        return []
    is_trace = federation.privacy is not None
    return [
        "No privacy: the noise is too small for any bound." if is_trace else _NO_NOISE
    ]


def _ledger_alarms(book: dict[str, Any] | None) -> list[str]:
    unprotected = [
        f"No privacy for this data: the ledger's campaign "
        f"{campaign_label(each['name'], each['fingerprint'])} "
        + (
            "took its noise from an insecure seed."
            if each["insecure"]
            else "had too little noise, or none."
        )
        for each in (book["campaigns"] if book else ())
        if math.isinf(each["epsilon"])
    ]
    return [*unprotected, *filter(None, [over_cap(book)])]


def _releases(
    entries: Sequence[Entry], cost: Callable[[Sequence[Entry]], float]
) -> list[Release]:
    totals = _totals(len(entries), lambda count: cost(entries[:count]))
    return [
        Release(
            round=entry.round,
            charge=entry.nominal_charge,
            total=total,
            insecure=entry.insecure,
            campaign=entry.name or "unnamed",
            time=entry.time,
        )
        for entry, total in zip(entries, totals, strict=True)
    ]


def _totals(releases: int, cost: Callable[[int], float]) -> list[float]:
    """A bound after each release. In a long list, that at the end of its block."""
    size = max(1, math.ceil(releases / MAX_TOTALS))
    ends = range(size, releases + size, size)
    by_block = [cost(min(end, releases)) for end in ends]
    return [by_block[number // size] for number in range(releases)]
