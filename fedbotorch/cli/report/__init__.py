"""`fedbotorch report`: one HTML page for a privacy reviewer."""

from pathlib import Path
from typing import Annotated

import typer

from fedbotorch import _checks as check
from fedbotorch._store import kind_of
from fedbotorch.cli import files, output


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
    files.check_target(out, force=force)
    from fedbotorch.cli.report.content import PAGES, render

    page = PAGES[check.one_of(f"the kind of {store}", kind, PAGES)](store)
    files.write(out, render(page), force=force, secret=bool(page.sent))
    output.note(
        f"Wrote {out}."
        + " It holds the site's updates, so keep it confidential." * bool(page.sent)
    )
    for alarm in page.alarms:
        output.warn(alarm)
