"""One worker's loop of ask, run and tell."""

import logging
from collections.abc import Callable
from typing import Any

from fedbotorch._store import fact
from fedbotorch.errors import ObjectiveError
from fedbotorch.trial import Outcome, Trial, outcome_of
from fedbotorch.tuner.records import Records
from fedbotorch.tuner.site import Site
from fedbotorch.tuner.workers import Workers

logger = logging.getLogger("fedbotorch.tuner")

Objective = Callable[[dict[str, Any]], Any]


def run(site: Site, workers: Workers, objective: Objective, until: int) -> None:
    """Each call is a worker of its own, so that however it ends, its trial is free."""
    with site.records.writing():
        workers.alive()
        worker = workers.start()
    first_error = None
    try:
        while trial := _take(site, workers, worker.name, until):
            outcome = outcome_of(objective, trial.params)
            _finish(site.records, trial.id, outcome)
            if outcome.error is not None:
                logger.info("trial %d failed", trial.id, exc_info=outcome.error)
                first_error = first_error or outcome.error
                _stop_if_broken(site, first_error)
    finally:
        worker.end()


def _take(site: Site, workers: Workers, name: str, until: int) -> Trial | None:
    """A dead worker's trial, or else a new one, or None when there are enough."""
    records = site.records
    with records.writing() as db:
        watched = [each for each in records.pending.values() if each.worker]
        alive = workers.alive() if watched else set()
        orphans = [each for each in watched if each.worker not in alive]
        if records.spent - len(orphans) >= min(until, fact(db, "trials")):
            return None
        if orphans:
            return records.save(db, min(orphans)._replace(worker=name))
        return site.start_trial(db, name)


def _finish(records: Records, number: int, outcome: Outcome) -> None:
    with records.writing() as db:
        # Someone may have told or abandoned it meanwhile.
        if record := records.pending.get(number):
            records.save(db, record.finished(outcome))


def _stop_if_broken(site: Site, error: Exception) -> None:
    records = site.records
    with records.reading() as db:
        finished = sorted(records.finished.values())
        initial = min(records.federation.initial, fact(db, "trials"))
    own = [each for each in finished if not each.imported]
    if len(own) >= initial and all(each.raised for each in own):
        raise ObjectiveError(
            f"the objective raised in every initial trial of site {site.name!r}, "
            f"first {own[0].reason}",
            result=[each.trial() for each in finished],
        ) from error
