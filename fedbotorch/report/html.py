"""From a report's content to its page."""

import math

import jinja2

from fedbotorch import __version__
from fedbotorch.federation import document
from fedbotorch.formats.store import now
from fedbotorch.messages import digest_of, text_of
from fedbotorch.privacy.budget import upper_bound, weakness_of
from fedbotorch.report.content import MAX_TOTALS, Page

# Above this, exp overflows.
_MAX_EXPONENT = 700


def render(page: Page) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"bound": upper_bound, "digest": digest_of, "text": text_of}
    templates.filters["utc"] = lambda time: time[:19].replace("T", " ")
    federation = page.federation
    planned = federation.plan.cost() if federation else page.epsilon
    sites = len(federation.sites) if federation else 1
    return templates.get_template("page.html").render(
        page=page,
        terms=federation and document.of(federation),
        planned=planned,
        holds=math.isfinite(page.epsilon + planned),
        factor=math.exp(page.epsilon) if page.epsilon < _MAX_EXPONENT else None,
        weakness=page.delta and weakness_of(page.delta, sites),
        has_blocks=len(page.releases) > MAX_TOTALS,
        version=__version__,
        now=now(),
    )
