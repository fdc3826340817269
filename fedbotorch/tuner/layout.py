"""The tables of a site's store, and a trial's way to and from its row."""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

from fedbotorch.formats import checksums
from fedbotorch.formats.store import Database, Layout, fact, now
from fedbotorch.privacy import entries
from fedbotorch.trials import ObjectiveSpec, TrialRecord
from fedbotorch.trials.history import pack_floats
from fedbotorch.trials.reports import Reports

# Each change to a trial takes the next `revision`. A worker thus reads only what is
# new. Its `place` is the revision of its first finish, so all see one order of those.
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
# `reports` takes over from `curve`. `enqueued` has every setting that was ever queued.
_REPORTS_AND_PAUSES = f"""
    CREATE TABLE reports (
        trial INTEGER NOT NULL, block INTEGER NOT NULL, rows BLOB NOT NULL,
        PRIMARY KEY (trial, block));
    CREATE TABLE enqueued (params TEXT PRIMARY KEY);
    ALTER TABLE trials ADD COLUMN latest TEXT;
    ALTER TABLE trials ADD COLUMN resumable INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE trials ADD COLUMN resumed_at INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE trials ADD COLUMN place INTEGER;
    {entries.EPSILON};
    UPDATE trials SET place = revision WHERE state != 'pending'
"""


def _add_reports_and_pauses(db: Database) -> None:
    for statement in _REPORTS_AND_PAUSES.split(";"):
        db.execute(statement)
    queued = [text for (text,) in db.execute("SELECT params FROM queue")]
    query = "SELECT id, params, metadata, curve FROM trials"
    for trial, params, metadata, curve in db.execute(query).fetchall():
        if json.loads(metadata).get("source") == "enqueued":
            queued.append(params)
        if values := json.loads(curve):
            _pack_curve(db, trial, values)
    for text in queued:
        key = json.dumps(json.loads(text), sort_keys=True)
        db.execute("INSERT OR IGNORE INTO enqueued VALUES (?)", (key,))


def _pack_curve(db: Database, trial: int, values: list[Any]) -> None:
    terms = fact(db, "federation")
    scores = ["value"] if isinstance(terms["direction"], str) else terms["direction"]
    names = list(dict.fromkeys([*scores, *(terms.get("limits") or ())]))
    rows, metrics = [], dict[str, float]()
    for step, value in enumerate(values, 1):
        metrics |= value if isinstance(value, dict) else {names[0]: value}
        rows.append(pack_floats(step, *(metrics.get(n, math.nan) for n in names)))
    for block, start in enumerate(range(0, len(rows), 200)):
        packed = b"".join(rows[start : start + 200])
        db.execute("INSERT INTO reports VALUES (?, ?, ?)", (trial, block, packed))
    latest = metrics if any(isinstance(each, dict) for each in values) else values[-1]
    db.execute("UPDATE trials SET latest = ? WHERE id = ?", (json.dumps(latest), trial))


LAYOUT = Layout(
    "tuner store",
    steps=(
        _TABLES,
        _STEPS_AND_ENVELOPES,
        checksums.STEP,
        _ATTEMPTS_AND_ID,
        _add_reports_and_pauses,
    ),
)
_AS_THEY_ARE = ("id", "state", "reason", "paid", "worker", "attempts", "resumed_at")
_FLAGS = ("imported", "resumable")


def read(
    db: Database, objective: ObjectiveSpec, after: int, known: Mapping[int, TrialRecord]
) -> tuple[list[TrialRecord], int]:
    """Return the trials that have changed since a revision, and the latest revision.

    Args:
        known: Earlier records, whose reports need not be read again.
    """
    query = "SELECT * FROM trials WHERE revision > ? ORDER BY coalesce(place, revision)"
    cursor = db.execute(query, (after,))
    names = [name for name, *_ in cursor.description]
    rows = [dict(zip(names, values, strict=True)) for values in cursor]
    records = [_record(db, objective, row, known.get(row["id"])) for row in rows]
    return records, max((row["revision"] for row in rows), default=after)


def _record(
    db: Database,
    objective: ObjectiveSpec,
    row: dict[str, Any],
    earlier: TrialRecord | None,
) -> TrialRecord:
    blocks = earlier.reports.blocks[:-1] if earlier else ()
    query = "SELECT rows FROM reports WHERE trial = ? AND block >= ? ORDER BY block"
    blocks += tuple(rows for (rows,) in db.execute(query, (row["id"], len(blocks))))
    reports = Reports(1 + len(objective.required), blocks)
    return TrialRecord(
        objective,
        x=struct.unpack(f"<{len(row['x']) // 8}d", row["x"]),
        params=json.loads(row["params"]),
        metadata=json.loads(row["metadata"]),
        step=reports.step(-1),
        reports=reports,
        latest=json.loads(row["latest"] or "null"),
        result=row["value"] if row["metrics"] is None else json.loads(row["metrics"]),
        error=RuntimeError(row["reason"]) if row["raised"] else None,
        **{name: row[name] for name in _AS_THEY_ARE},
        **{name: row[name] == 1 for name in _FLAGS},
    )


def write(db: Database, trial: TrialRecord, earlier: TrialRecord | None) -> None:
    """Store a trial, with the reports that it has gained since its `earlier` record."""
    (revision,) = db.execute(
        "SELECT 1 + coalesce(max(revision), 0) FROM trials"
    ).fetchone()
    is_dict = isinstance(trial.result, dict)
    row = {name: getattr(trial, name) for name in (*_AS_THEY_ARE, *_FLAGS)} | {
        "revision": revision,
        "x": pack_floats(*trial.x),
        "params": json.dumps(trial.params),
        "metadata": json.dumps(trial.metadata),
        "latest": json.dumps(trial.latest),
        "value": None if is_dict else trial.result,
        "metrics": json.dumps(trial.result) if is_dict else None,
        "raised": trial.error is not None,
        "time": now(),
    }
    db.execute(
        f"INSERT OR REPLACE INTO trials ({', '.join(row)}, place) VALUES "
        f"({'?, ' * len(row)} coalesce((SELECT place FROM trials WHERE id = ?), ?))",
        [*row.values(), trial.id, None if trial.state == "pending" else revision],
    )
    stored = earlier.reports if earlier else Reports()
    if len(trial.reports) > len(stored):
        blocks, first = trial.reports.blocks, max(len(stored.blocks) - 1, 0)
        db.executemany(
            "INSERT OR REPLACE INTO reports VALUES (?, ?, ?)",
            [(trial.id, block, blocks[block]) for block in range(first, len(blocks))],
        )


def rounds_done(db: Database) -> set[int]:
    """Return the rounds for which the site has made an update or got the broadcast."""
    tables = ("updates", "releases", "broadcasts")
    query = " UNION ".join(f"SELECT round FROM {table}" for table in tables)
    return {round_ for (round_,) in db.execute(query)}
