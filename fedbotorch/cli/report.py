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
            help="A federation file, a server's or a site's store, or a ledger.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    force: files.Force = False,
) -> None:
    """Write one HTML page for a privacy reviewer."""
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
