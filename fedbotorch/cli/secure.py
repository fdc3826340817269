"""`fedbotorch keys` and `fedbotorch holder`: the commands of a secure sum."""

from pathlib import Path
from typing import Annotated

import typer

import fedbotorch as fb
from fedbotorch.cli import files, output
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import prefix_errors, writing
from fedbotorch.messages import Request, read_message, text_of

app = typer.Typer(
    help="In a secure sum, add up shares and add noise.", no_args_is_help=True
)

Store = Annotated[
    Path, typer.Argument(metavar="STORE", help="The holder's SQLite file.")
]


def keys(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The secret key, such as oslo.key.")
    ],
) -> None:
    """Make a key for signed ballots or a secure sum.

    Only its owner can read FILE. The public key is written beside it, as NAME.pub. An
    existing key is kept.
    """
    if file.suffix.lower() == ".pub" or not file.name:
        raise ArgumentError(f"name the secret key, such as {file.stem or 'oslo'}.key")
    public = file.with_suffix(".pub")
    if is_new := not file.exists():
        writing.check_target(public, force=False)
        fb.secure.Key.generate().save(file)
    text = fb.secure.Key.load(file).public + "\n"
    writing.write(public, text, force=False)
    typer.echo(text, nl=False)
    output.note(
        f"{'Wrote' if is_new else 'Kept'} {file}. Keep it secret, and back it up. "
        f"Give {public} to whoever writes the federation file."
    )


@app.command()
def init(
    store: Store,
    key: Annotated[Path, typer.Option(metavar="FILE", help="The holder's secret key.")],
) -> None:
    """Make the only store for a holder's key. Run it again if the key moves."""
    from fedbotorch.secure.holder import stores_of

    stores_of(fb.secure.Key.load(key), store)
    output.note(
        f"{store} is the store of {key}, for all campaigns. The key gets no other: "
        "if the store is lost, make a new key."
    )


@app.command()
def answer(
    store: Store,
    federation: files.FederationFile,
    request: Annotated[Path, typer.Argument(metavar="REQUEST", help="Its JSON file.")],
    out: files.Out = None,
    force: files.Force = False,
) -> None:
    """Answer a round's request, once. The same request gets the same answer again."""
    holder = fb.secure.Holder.open(fb.Federation.load(federation), store)
    asked = read_message(request, Request)
    with prefix_errors(request):
        given = holder.answer(asked)
    files.write(out, text_of(given), force=force)
    output.note(f"Round {asked.round} is answered. Envelopes: {len(asked.shares)}.")
