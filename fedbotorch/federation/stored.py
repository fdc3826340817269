"""What the tuner's and the server's stores share: the federation that they are for."""

from collections.abc import Sequence

from fedbotorch import checks as check
from fedbotorch.errors import StorageError
from fedbotorch.federation import document
from fedbotorch.federation.agreement import Federation
from fedbotorch.formats.store import Database, Store, fact, set_facts


def bind(
    store: Store, db: Database, federation: Federation, messages: Sequence[str]
) -> None:
    """Make a new store `federation`'s, and refuse one that is another's.

    Args:
        messages: The tables that hold its updates and its broadcasts.
    """
    fingerprint = fact(db, "fingerprint")
    rows = (db.execute(f"SELECT 1 FROM {table}").fetchone() for table in messages)
    if federation.claims(str(store), fingerprint, has_messages=any(rows)):
        set_facts(
            db,
            fingerprint=federation.fingerprint,
            noise_multiplier=federation.noise_multiplier,
        )
        # A store in memory is never opened again, and a roster can be long.
        if store.path is not None:
            set_facts(db, federation=document.of(federation))
    elif fingerprint != federation.fingerprint:
        old, new = fact(db, "federation"), document.of(federation)
        changed = ", ".join(key for key in new | old if old.get(key) != new.get(key))
        raise StorageError(
            f"{store} belongs to another federation, which differs in "
            f"{changed or 'its method'}. Give a new campaign a new file"
        )


def federation_in(store: Store) -> Federation:
    """It takes the stored noise, which saves the seconds that Opacus needs to load.

    A site only weighs broadcasts by that. A release calibrates its own.
    """
    with store.opening() as db:
        stored, noise = fact(db, "federation"), fact(db, "noise_multiplier")
    if stored is None:
        raise StorageError(f"{store} holds no federation yet")
    terms = document.arguments(stored)
    privacy = terms.pop("privacy")
    federation = Federation(**terms, privacy=None)
    check.settle(federation, privacy=privacy, noise_multiplier=noise)
    return federation
