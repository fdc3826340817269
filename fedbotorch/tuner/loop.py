"""One worker's loop of ask, run and tell."""

import json
import logging
from collections.abc import Callable
from typing import Any

from fedbotorch.errors import BudgetError, ObjectiveError
from fedbotorch.formats.tensors import pack
from fedbotorch.site import Site
from fedbotorch.trial import Outcome, Trial, outcome_of
from fedbotorch.tuner.records import Record, Records
from fedbotorch.tuner.workers import Workers

logger = logging.getLogger("fedbotorch.tuner")

Objective = Callable[[dict[str, Any]], Any]


def start_trial(site: Site, records: Records, worker: str | None) -> Trial:
    """A new pending trial. Call it inside `records.writing()`."""
    if records.spent >= (budget := records.budget):
        raise BudgetError(
            f"site {records.site!r} has used its {budget} trials, of which "
            f"{len(records.pending)} are pending. Tuner(trials=) raises the budget"
        )
    ((x, params, source),) = site.suggest(records)
    texts = json.dumps(params), json.dumps({"source": source})
    return records.save(Record(len(records.all), pack(x), *texts, worker=worker))


def run(
    site: Site, records: Records, workers: Workers, objective: Objective, until: int
) -> None:
    """Ask, run and tell until there are `until` trials.

    Each call is a new worker, so if it is cut short, the next takes over its trial.
    """
    with records.writing():
        workers.alive()
        worker = workers.start()
    first_error = None
    try:
        while trial := _take(site, records, workers, worker.name, until):
            outcome = outcome_of(objective, trial.params)
            _finish(records, trial.id, outcome)
            if outcome.error is not None:
                logger.info("trial %d failed", trial.id, exc_info=outcome.error)
                first_error = first_error or outcome.error
                _stop_if_broken(records, site.federation.plan.probation, first_error)
    finally:
        worker.end()


def _take(
    site: Site, records: Records, workers: Workers, name: str, until: int
) -> Trial | None:
    """A dead worker's trial, or else a new one, or None when there are enough."""
    with records.writing():
        watched = [each for each in records.pending.values() if each.worker]
        alive = workers.alive() if watched else set()
        orphans = [each for each in watched if each.worker not in alive]
        if records.spent - len(orphans) >= min(until, records.budget):
            return None
        if orphans:
            return records.save(min(orphans)._replace(worker=name))
        return start_trial(site, records, name)


def _finish(records: Records, number: int, outcome: Outcome) -> None:
    with records.writing():
        # Someone may have told or abandoned it meanwhile.
        if record := records.pending.get(number):
            records.save(record.finished(outcome))


def _stop_if_broken(records: Records, probation: int, error: Exception) -> None:
    with records.reading():
        finished, budget = sorted(records.finished.values()), records.budget
    own = [each for each in finished if not each.imported]
    if len(own) >= min(probation, budget) and all(each.raised for each in own):
        trials = [each.trial() for each in finished]
        raise ObjectiveError.from_the_start(
            records.site, own[0].reason, trials
        ) from error
