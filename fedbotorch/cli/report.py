"""`fedbotorch report`: one HTML page for a privacy reviewer."""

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
            metavar="STORE", help="A server's or a site's store, or a ledger."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    force: files.Force = False,
) -> None:
    """Write one HTML page for a privacy reviewer."""
    kind = kind_of(store)
    writing.check_target(out, force=force)
    from fedbotorch.report.content import PAGES
    from fedbotorch.report.html import render

    page = PAGES[check.one_of(f"the kind of {store}", kind, PAGES)](store)
    writing.write(out, render(page), force=force, secret=bool(page.sent))
    caution = " It holds the site's updates, so keep it confidential."
    output.note(f"Wrote {out}.{caution if page.sent else ''}")
    for alarm in page.alarms:
        output.warn(alarm)
