"""The key of a store, which remembers the file and never the secret."""

from fedbotorch.formats.store import Database, fact, set_facts
from fedbotorch.sealing.keys import Key


def remember(db: Database, key: Key) -> None:
    if key.path is not None and fact(db, "key") != str(key.path):
        set_facts(db, key=str(key.path))


def recalled(db: Database) -> Key | None:
    path = fact(db, "key")
    return None if path is None else Key.load(path)
