"""The tables of a site's store, and a trial's way to and from its row."""

import json
import struct
from typing import Any

from fedbotorch.formats import checksums
from fedbotorch.formats.store import Database, Layout, now
from fedbotorch.privacy import entries
from fedbotorch.trials import ObjectiveSpec, TrialRecord
from fedbotorch.trials.history import pack_floats

# Each change to a trial takes the next `revision`. A worker thus reads only what is
# new, and since a trial finishes only once, all see one order of finishing.
_TABLES = """
    CREATE TABLE trials (
        id INTEGER PRIMARY KEY, revision INTEGER NOT NULL UNIQUE, x BLOB NOT NULL,
        params TEXT NOT NULL, metadata TEXT NOT NULL, imported INTEGER NOT NULL,
        worker TEXT, state TEXT NOT NULL, value REAL, reason TEXT,
        raised INTEGER NOT NULL, time TEXT NOT NULL);
    CREATE TABLE updates (
        round INTEGER PRIMARY KEY, vector BLOB NOT NULL, trials INTEGER NOT NULL,
        time TEXT NOT NULL);
    CREATE TABLE broadcasts (
        id INTEGER PRIMARY KEY, round INTEGER NOT NULL UNIQUE, vectors BLOB NOT NULL,
        time TEXT NOT NULL)
"""
# `metrics` holds a result that is a dict. Nothing uses `course`.
_STEPS_AND_ENVELOPES = f"""
    ALTER TABLE trials ADD COLUMN metrics TEXT;
    ALTER TABLE trials ADD COLUMN curve TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE trials ADD COLUMN paid INTEGER;
    ALTER TABLE trials ADD COLUMN course TEXT;
    UPDATE trials SET paid = 0 WHERE state IN ('pending', 'abandoned');
    CREATE TABLE queue (id INTEGER PRIMARY KEY, params TEXT NOT NULL);
    ALTER TABLE broadcasts ADD COLUMN signed TEXT;
    {entries.TABLE}
"""
# An older store has no id. Its empty one keeps the name of its campaign in its ledger.
_ATTEMPTS_AND_ID = f"""
    ALTER TABLE trials ADD COLUMN attempts INTEGER NOT NULL DEFAULT 1;
    {entries.NEIGHBOURS};
    INSERT INTO facts SELECT 'id', '""' FROM facts WHERE name = 'site'
"""
LAYOUT = Layout(
    "tuner store",
    steps=(_TABLES, _STEPS_AND_ENVELOPES, checksums.STEP, _ATTEMPTS_AND_ID),
)
_AS_THEY_ARE = ("id", "state", "reason", "paid", "imported", "worker", "attempts")


def read(
    db: Database, objective: ObjectiveSpec, after: int
) -> list[tuple[int, TrialRecord]]:
    """Return the trials that have changed since a revision, each with its own."""
    cursor = db.execute("SELECT * FROM trials WHERE revision > ? ORDER BY 2", (after,))
    names = [name for name, *_ in cursor.description]
    rows = (dict(zip(names, values, strict=True)) for values in cursor)
    return [(row["revision"], _record(objective, row)) for row in rows]


def _record(objective: ObjectiveSpec, row: dict[str, Any]) -> TrialRecord:
    return TrialRecord(
        objective,
        x=struct.unpack(f"<{len(row['x']) // 8}d", row["x"]),
        params=json.loads(row["params"]),
        metadata=json.loads(row["metadata"]),
        reports=tuple(json.loads(row["curve"])),
        result=row["value"] if row["metrics"] is None else json.loads(row["metrics"]),
        error=RuntimeError(row["reason"]) if row["raised"] else None,
        **{name: row[name] for name in _AS_THEY_ARE},
    )


def write(db: Database, trial: TrialRecord) -> None:
    is_dict = isinstance(trial.result, dict)
    row = {name: getattr(trial, name) for name in _AS_THEY_ARE} | {
        "x": pack_floats(*trial.x),
        "params": json.dumps(trial.params),
        "metadata": json.dumps(trial.metadata),
        "curve": json.dumps(trial.reports),
        "value": None if is_dict else trial.result,
        "metrics": json.dumps(trial.result) if is_dict else None,
        "raised": trial.error is not None,
        "time": now(),
    }
    db.execute(
        f"INSERT OR REPLACE INTO trials ({', '.join(row)}, revision) "
        f"SELECT {'?, ' * len(row)} coalesce(max(revision), 0) + 1 FROM trials",
        list(row.values()),
    )


def rounds_done(db: Database) -> set[int]:
    """Return the rounds for which the site has made an update or got the broadcast."""
    tables = ("updates", "releases", "broadcasts")
    query = " UNION ".join(f"SELECT round FROM {table}" for table in tables)
    return {round_ for (round_,) in db.execute(query)}
