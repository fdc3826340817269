"""What the tuner's and the server's stores share: their federation, and tensors."""

import numpy as np
import torch
from torch import Tensor

from fedbotorch._store import Database, Store, fact, set_facts
from fedbotorch.errors import StorageError
from fedbotorch.federation import document
from fedbotorch.federation.agreement import Federation


def bind(store: Store, db: Database, federation: Federation) -> None:
    """Make a new store `federation`'s, and refuse one that is another's."""
    if (fingerprint := fact(db, "fingerprint")) is None:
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
        changed = ", ".join(key for key in new if old.get(key) != new[key])
        raise StorageError(
            f"{store} belongs to another federation, which differs in "
            f"{changed or 'its method'}. Give a new campaign a new file"
        )


def federation_in(store: Store) -> Federation:
    with store.reading() as db:
        stored, noise = fact(db, "federation"), fact(db, "noise_multiplier")
    if stored is None:
        raise StorageError(f"{store} holds no federation yet")
    return Federation._restored(stored, noise)


def pack(values: Tensor) -> bytes:
    """Little-endian float64, exactly."""
    return values.cpu().numpy().astype("<f8", copy=False).tobytes()


def unpack(content: bytes, *shape: int) -> Tensor:
    values = np.frombuffer(content, dtype="<f8").astype(np.float64)
    try:
        return torch.from_numpy(values.reshape(shape))
    except ValueError:
        raise StorageError(
            f"the store holds {len(values)} numbers where the method has shape {shape}"
        ) from None
