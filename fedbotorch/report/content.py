"""Collects what a report says, and fills its template.

The template sees a `Page` and never a store, so it cannot show who took part, what was
clipped or left out, or any score.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fedbotorch import __version__, keyed
from fedbotorch.errors import printable
from fedbotorch.federation import Federation
from fedbotorch.formats.store import now
from fedbotorch.messages import Ballot, Message, Update, digest_of
from fedbotorch.planning.outlook import as_chance
from fedbotorch.privacy import guarantee, response
from fedbotorch.privacy.entries import Entry, campaign_label
from fedbotorch.privacy.ledger import Ledger, ledger_status
from fedbotorch.secure.keys import Key, fingerprint
from fedbotorch.server.status import over_cap, reconciled
from fedbotorch.tuner import Tuner
from fedbotorch.tuner.mailbox import Sent

_NO_NOISE = "No privacy: the terms ask for no noise, so broadcasts expose the updates."
_TRUE_VOTES = "No privacy: the terms ask for no noise, so every vote is the true one."
_TOO_LITTLE_NOISE = "No privacy: the noise is too small for any bound."
_SEEDED = (
    "No privacy: noise came from an insecure seed, which is for tests. Anyone who "
    "guesses the seed can remove the noise."
)
# An accountant can take a second for each total.
_MAX_TOTALS = 50
# Above this, exp overflows.
_MAX_EXPONENT = 700
# Above this ε, the chance of an outcome may change more than 20,000-fold.
_WEAK_EPSILON = 10
_BASE64 = re.compile(r'(?<=[:,[]")[A-Za-z0-9+/]{80,}={0,2}(?=")')


class Release(NamedTuple):
    """A row of the page. `total` is the ε of this release and those before it."""

    round: int
    charge: guarantee.Charge
    total: float
    insecure: bool = False
    campaign: str = ""
    time: str = ""
    digest: str = ""


@dataclass(frozen=True, kw_only=True)
class Page:
    """The content of a report, whose `kind` is "plan", "server", "site" or "ledger".

    Attributes:
        epsilon: For a server or a ledger, the cost so far. For a plan, and for a site,
            which may lack broadcasts, the cost of all rounds.
        replaces: Whether `epsilon` is for replacing a site's data.
        delta: It is None without privacy, and if only ballots are counted.
        voters: With ballots, how many a server or a site holds.
        example: A made-up message of a site.
        ledger: What `server ledger --json` prints.
    """

    kind: str
    subject: str
    alarms: list[str]
    epsilon: float
    replacement_epsilon: float
    replaces: bool
    delta: float | None
    releases: list[Release] = field(default_factory=list)
    federation: Federation | None = None
    ledger: dict[str, Any] | None = None
    sent: list[Sent] = field(default_factory=list)
    voters: int | None = None
    example: Message | None = None

    @property
    def is_confidential(self) -> bool:
        plain = [each.update for each in self.sent if isinstance(each.update, Update)]
        return not all(isinstance(each, Ballot) for each in plain)

    def html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            finalize=_shown,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters.update(
            bound=guarantee.upper_bound,
            digest=digest_of,
            text=_text,
            fingerprint=fingerprint,
        )
        templates.filters["utc"] = lambda time: time[:19].replace("T", " ")
        federation = self.federation
        planned = federation.cost() if federation else self.epsilon
        promised = (
            federation.replacement_cost() if federation else self.replacement_epsilon
        )
        sites = len(federation.sites) if federation else 1
        is_ballot = [each.charge.epsilon is not None for each in self.releases]
        return templates.get_template("page.html").render(
            **_of_ballots(federation),
            has_ballots=any(is_ballot),
            is_pure=any(is_ballot) and all(is_ballot),
            page=self,
            terms=federation and federation.to_document(),
            planned=planned,
            promised=promised,
            is_weak=promised > _WEAK_EPSILON,
            holds=math.isfinite(self.epsilon + planned),
            factor=math.exp(self.epsilon) if self.epsilon < _MAX_EXPONENT else None,
            weakness=self.delta and guarantee.delta_warning(self.delta, sites),
            has_blocks=len(self.releases) > _MAX_TOTALS,
            version=__version__,
            now=now(),
        )


def _of_ballots(federation: Federation | None) -> dict[str, Any]:
    """Return the template's variables for a campaign with ballots."""
    if federation is None or not (federation.has_ballots and federation.rounds):
        return {"ballots": None}
    round_ = federation.ballot_round
    return {
        "ballots": round_,
        "truth": as_chance(response.truth_chance(round_.epsilon, round_.options)),
        "guess": as_chance(response.best_guess(round_.epsilon)),
        "bits": math.ceil(10 * math.log2(round_.options)) / 10,
    }


def _shown(value: object) -> object:
    """Escape control characters, which Jinja's own escaping lets through."""
    return value if hasattr(value, "__html__") else printable(str(value))


def _text(message: Message) -> str:
    """Return a message's text, with the size of each sealed part in its place."""
    text = message.to_json()
    if isinstance(message, Update):
        return text
    return _BASE64.sub(lambda m: f"({len(m[0].rstrip('=')) * 3 // 4:,} bytes)", text)


def _campaign_page(
    kind: str, federation: Federation, ledger: Ledger | None, is_seeded: bool = False
) -> Page:
    """Return the part of a page that the agreed terms and the ledger decide."""
    privacy, epsilon = federation.privacy, federation.cost()
    book = None if ledger is None else ledger_status(ledger)
    alarms = [_SEEDED] if is_seeded else []
    if not math.isfinite(epsilon):
        unprotected = _TRUE_VOTES if federation.has_ballots else _NO_NOISE
        alarms.insert(0, _TOO_LITTLE_NOISE if privacy else unprotected)
    return Page(
        kind=kind,
        subject=federation.name or "unnamed campaign",
        alarms=alarms or _ledger_alarms(book),
        epsilon=epsilon,
        replacement_epsilon=federation.replacement_cost(),
        replaces=privacy is not None and privacy.neighbours == "replace",
        delta=None if privacy is None or federation.has_ballots else privacy.delta,
        federation=federation,
        ledger=book,
    )


def _plan_page(path: Path) -> Page:
    federation = Federation.load(path)
    totals = zip(
        federation.rounds, _totals(len(federation.rounds), federation.cost), strict=True
    )
    return replace(
        _campaign_page("plan", federation, None),
        releases=[Release(each.number, each.charge, total) for each, total in totals],
        example=_example(federation) if federation.rounds else None,
    )


def _example(federation: Federation) -> Message:
    round_, site = federation.round(0), federation.sites[0]
    if federation.has_ballots:
        return Ballot(
            site=site,
            settings=federation.public_settings(site),
            choice=0,
            epsilon=federation.ballot_round.epsilon,
            signature=Key.generate().sign(b"") if federation.keys else b"",
            fingerprint=federation.fingerprint,
        )
    vector = keyed.normal(("example",), round_.shape[1])
    if federation.secure is None:
        return round_.update(site, vector / vector.norm())
    return round_.secure.seal(site, Key.generate(), vector)


def _server_page(path: Path) -> Page:
    server = reconciled(path)
    federation, entries = server.federation, server.entries()
    page = _campaign_page("server", federation, server.ledger, server.insecure)
    if federation.has_ballots and federation.rounds:
        # Each site spends its ε when it votes, whatever the server has passed on.
        return replace(page, voters=len(server.submitted(0)))
    digests = {each.round: "lost" for each in entries if server.is_lost(each.round)}
    digests |= {each.round: digest_of(each) for each in server.broadcasts}
    sensitivity = guarantee.replacement_sensitivity(federation.privacy)
    return replace(
        page,
        epsilon=server.cost(entries),
        replacement_epsilon=server.cost(entries, sensitivity=sensitivity),
        releases=_releases(entries, server.cost, digests),
    )


def _ledger_page(path: Path) -> Page:
    ledger = Ledger(path)
    book, entries = ledger_status(ledger), ledger.entries()
    return Page(
        kind="ledger",
        subject="all campaigns in a ledger",
        alarms=_ledger_alarms(book),
        epsilon=ledger.cost(entries),
        replacement_epsilon=ledger.cost(entries, replacement=True),
        replaces=all(entry.neighbours == "replace" for entry in entries),
        delta=None if entries and all(e.epsilon for e in entries) else ledger.delta,
        releases=_releases(entries, ledger.cost, {}),
        ledger=book,
    )


def _site_page(path: Path) -> Page:
    tuner = Tuner.open(path)
    federation, received = tuner.federation, tuner.broadcasts
    totals = _totals(len(received), federation.cost)
    return replace(
        _campaign_page("site", tuner.federation, tuner.ledger()),
        subject=f"site {tuner.site}",
        releases=[
            Release(
                b.round, federation.round(b.round).charge, total, digest=digest_of(b)
            )
            for b, total in zip(received, totals, strict=True)
        ],
        sent=tuner.sent(),
        voters=sum(len(b.voters) for b in received) if federation.has_ballots else None,
    )


PAGES = {
    "federation file": _plan_page,
    "server store": _server_page,
    "ledger": _ledger_page,
    "tuner store": _site_page,
}


def _ledger_alarms(book: dict[str, Any] | None) -> list[str]:
    alarms = []
    for each in book["campaigns"] if book else ():
        if math.isinf(each["epsilon"]):
            label = campaign_label(each["name"], each["fingerprint"])
            seeded = "took its noise from an insecure seed"
            why = seeded if each["insecure"] else "had too little noise, or none"
            alarms.append(
                f"No privacy for this data: the ledger's campaign {label} {why}."
            )
    return [*alarms, *filter(None, [over_cap(book)])]


def _releases(
    entries: Sequence[Entry], cost: Callable[..., float], digests: dict[int, str]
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
            digest=digests.get(entry.round, ""),
        )
        for entry, total in zip(entries, totals, strict=True)
    ]


def _totals(releases: int, cost: Callable[[int], float]) -> list[float]:
    """Return the ε after each release, or in a long list, after its block of rows."""
    size = max(1, math.ceil(releases / _MAX_TOTALS))
    ends = range(size, releases + size, size)
    by_block = [cost(min(end, releases)) for end in ends]
    return [by_block[number // size] for number in range(releases)]
