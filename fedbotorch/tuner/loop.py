"""One worker's loop of ask, run and tell."""

import json
import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any

from fedbotorch.devices import hosts_device
from fedbotorch.errors import BudgetError, ObjectiveError
from fedbotorch.formats.tensors import pack
from fedbotorch.site import Site
from fedbotorch.site.site import ENQUEUED
from fedbotorch.space.subspace import Subspace
from fedbotorch.trial import Course, Outcome
from fedbotorch.trial.outcome import Watch
from fedbotorch.tuner.records import Records
from fedbotorch.tuner.rows import Record
from fedbotorch.tuner.workers import Workers

logger = logging.getLogger("fedbotorch.tuner")

Objective = Callable[[dict[str, Any]], Any]


def start_trial(site: Site, records: Records, worker: str | None) -> Record:
    """A new pending trial. Call it inside `records.writing()`."""
    if not (spending := records.spending).remaining:
        raise BudgetError(
            f"site {records.site!r} has used its {records.budget} trials, of which "
            f"{len(records.pending)} are pending. Tuner(trials=) raises the budget"
        )
    space, queue = site.federation.space, records.queue()
    wish = Subspace.fixing(space, "the enqueued setting", queue[0]) if queue else None
    ((x, params, source),) = site.suggest(records, wish)
    if source == ENQUEUED:
        records.dequeue()
    texts = json.dumps(params), json.dumps({"source": source})
    record = Record(len(records.all), pack(x), *texts, worker=worker)
    if records.goal.steps:
        course = site.course(records.histories()[0], source, spending.left)
        record = record._replace(course=course.to_json())
    records.save(record)
    return record


def run(
    site: Site, records: Records, workers: Workers, objective: Objective, until: float
) -> None:
    """Ask, run and tell until the trials have cost `until` full trainings.

    Each call is a new worker, so if it is cut short, the next takes over its trial.
    """
    with records.writing():
        workers.alive()
        worker = workers.start()
    first_error = None
    try:
        while record := _take(site, records, workers, worker.name, until):
            if (error := _train(records, record, objective).error) is not None:
                logger.info("trial %d failed", record.id, exc_info=error)
                first_error = first_error or error
                _stop_if_broken(records, site.federation.plan.probation, first_error)
    finally:
        worker.end()


def _take(
    site: Site, records: Records, workers: Workers, name: str, until: float
) -> Record | None:
    """A dead worker's trial, or else a new one, or None when there are enough."""
    with records.writing():
        watched = [each for each in records.pending.values() if each.worker]
        alive = workers.alive() if watched else set()
        orphans = [each for each in watched if each.worker not in alive]
        goal, spending = records.goal, records.spending
        spent = spending.paid + goal.full * (len(records.pending) - len(orphans))
        if spent >= goal.steps_in(min(until, records.budget)):
            return None
        if orphans:
            records.save(record := min(orphans)._replace(worker=name))
            return record
        return start_trial(site, records, name) if spending.remaining else None


def _train(records: Records, record: Record, objective: Objective) -> Outcome:
    """Run a trial, and store each step as it comes."""
    course = Course.from_json(record.course) if record.course else Course(records.goal)
    steps = course.follow(
        lambda: objective(json.loads(record.params)), record.outcome()
    )
    with closing(steps), hosts_device():
        for outcome in steps:
            with records.writing():
                # Someone may have told or abandoned it meanwhile.
                if (pending := records.pending.get(record.id)) is None:
                    break
                records.save(pending.reached(outcome))
    return outcome


def _stop_if_broken(records: Records, probation: int, error: Exception) -> None:
    watch = Watch(records.goal.full)
    with records.reading():
        for record in sorted(records.finished.values()):
            if not record.imported:
                watch.add(record.outcome())
        if fault := watch.first_fault(min(probation, records.budget)):
            trials = records.trials(records.finished)
            raise ObjectiveError.from_the_start(
                records.site, fault.reason, trials
            ) from error
