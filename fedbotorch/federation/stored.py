"""The federation that a tuner's or a server's store belongs to."""

from fedbotorch.errors import StorageError
from fedbotorch.federation import document
from fedbotorch.federation.federation import Federation
from fedbotorch.federation.migrations import migrated
from fedbotorch.formats.store import Database, Store, fact, set_facts


def bind(store: Store, db: Database, federation: Federation) -> None:
    """Record the federation in a new store, and refuse another federation's store."""
    if (fingerprint := fact(db, "fingerprint")) is None:
        noise = federation.noise_multiplier
        set_facts(db, fingerprint=federation.fingerprint, noise_multiplier=noise)
        # A store in memory is never opened again, and a roster can be long.
        if store.path is not None:
            set_facts(db, federation=federation.to_document())
    elif fingerprint != federation.fingerprint:
        new = federation.to_document()
        old = migrated(fact(db, "federation")) | {"version": new["version"]}
        changed = [key for key in new | old if old.get(key) != new.get(key)]
        raise StorageError(
            f"{store} belongs to another federation, which differs in "
            f"{', '.join(changed) or 'its method'}. "
            f"{document.advice(old, changed)}Give a new campaign a new file"
        )
    elif federation.has_ballots and store.path is not None:
        # The roster may have grown.
        set_facts(db, federation=federation.to_document())


def federation_in(store: Store) -> Federation:
    """Read a store's federation, with the stored noise multiplier.

    That saves the seconds that Opacus needs to load. A site only weighs broadcasts by
    it, and a release calibrates its own.
    """
    with store.opening() as db:
        stored, noise = fact(db, "federation"), fact(db, "noise_multiplier")
    if stored is None:
        raise StorageError(f"{store} holds no federation yet")
    arguments = document.to_arguments(stored)
    privacy, federation = (
        arguments.pop("privacy"),
        Federation(**arguments, privacy=None),
    )
    vars(federation).update(privacy=privacy, noise_multiplier=noise)
    # A secure sum's checks have cached this without the noise.
    vars(federation).pop("context", None)
    return federation
