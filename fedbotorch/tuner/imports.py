"""Earlier trials, on their way into a site's store."""

import json
from collections.abc import Sequence
from typing import Any

from fedbotorch import checks as check
from fedbotorch.formats.tensors import pack
from fedbotorch.space.search_space import Params
from fedbotorch.trial import Course, Trial
from fedbotorch.tuner.records import Records
from fedbotorch.tuner.rows import Record


def save(records: Records, trials: Sequence[tuple[Params, Any]]) -> list[Trial]:
    """Import checked settings with their scores: all or none, and each only once."""
    X = records.federation.space.encode([params for params, _ in trials])
    notes, saved = json.dumps({"source": "imported"}), []
    with records.writing():
        known = {_key(each): each for each in records.imported.values()}
        for x, (params, value) in zip(X, trials, strict=True):
            number = len(records.all) - len(records.imported) + len(known)
            record = Record(number, pack(x), json.dumps(params), notes, imported=True)
            record = record.reached(Course(records.goal).told(value))
            saved.append(records.save(known.setdefault(_key(record), record)))
        check_total(records.budget, len(known))
    return saved


def _key(record: Record) -> tuple[Any, ...]:
    metrics = sorted(json.loads(record.metrics or "{}").items())
    return record.params, record.value, repr(metrics)


def check_total(budget: int, imported: int) -> None:
    name = "the budget plus the imported trials"
    check.integer(name, budget + imported, high=check.MAX_TRIALS)
