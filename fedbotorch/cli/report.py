"""`fedbotorch report`: writes one HTML page for a privacy reviewer."""

from pathlib import Path
from typing import Annotated

import typer

from fedbotorch import checks as check
from fedbotorch.cli import files, output
from fedbotorch.formats import writing
from fedbotorch.formats.store import kind_of


def report(
    store: Annotated[
        Path,
        typer.Argument(
            metavar="STORE",
            help="A federation file named .toml or .json, a store, or a ledger.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    force: files.Force = False,
) -> None:
    """Write one HTML page for a privacy reviewer.

    The page opens with a paragraph to sign, which states the promise, who sees what,
    and what is not covered. For ballots it gives the chance of guessing one record, and
    for noised sums it lists each release with the ε so far. A warning at the top names
    an insecure seed or a lack of noise. The page has no script and no outside resource.
    It shows no score, and no trial except those on a ballot.

    From a federation file, it adds the terms and their notes, each planned release, and
    an example of what leaves a site.

    From a site's store, it adds the terms, the SHA-256 of each broadcast received, and
    the exact text of each update. That makes the page confidential, unless the updates
    are ballots or sealed.

    From a server's store, it adds the terms, the SHA-256 of each broadcast, and the
    ledger's total. It never shows who took part, or what was clipped or left out. The
    digests are those that sha256sum prints for the broadcasts' files.

    From a ledger, it adds each campaign's cost, and the cap.
    """
    has_suffix = store.suffix.lower() in (".toml", ".json")
    is_file = has_suffix and not writing.is_database(store)
    kind = "federation file" if is_file else kind_of(store)
    writing.check_target(out, force=force)
    from fedbotorch.report.content import PAGES

    page = PAGES[check.one_of(f"the kind of {store}", kind, PAGES)](store)
    writing.write(out, page.html(), force=force, secret=page.is_confidential)
    caution = " It holds the site's updates, so keep it confidential."
    output.note(f"Wrote {out}.{caution if page.is_confidential else ''}")
    if is_file and page.federation and not page.federation.has_ballots:
        output.ask_to_compare(page.federation.fingerprint)
    for alarm in page.alarms:
        output.warn(alarm)
