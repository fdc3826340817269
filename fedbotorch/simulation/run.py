"""The loop of a simulation: rounds and trials in turn."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import torch

from fedbotorch.errors import ObjectiveError
from fedbotorch.federation.rounds import Round
from fedbotorch.messages import Broadcast
from fedbotorch.schedulers.base import should_stop
from fedbotorch.simulation.evaluation import ExecutorStopped, evaluate
from fedbotorch.simulation.job import Job, Objective
from fedbotorch.simulation.result import SimulationResult
from fedbotorch.site import SiteEngine
from fedbotorch.trials import History, TrialRecord, directories
from fedbotorch.trials.failures import FailureMonitor

Progress = Callable[[int, int], object]

# A batch is large enough to hide torch's cost for each call, and no tensor of it
# holds many more numbers than _BATCH_NUMBERS.
_MAX_BATCH, _BATCH_NUMBERS = 256, 2**21
# About this many Gram matrices are alive at once, and points screened in a search.
_GRAMS, _SCREENED = 4, 512
# The freed memory that the allocator should keep for the next batch.
_KEPT_BYTES = 60 * 2**20


class Simulation:
    """One run. `budgets` and `absences` have an entry for each site's name."""

    def __init__(
        self,
        engine: SiteEngine,
        objective: Objective,
        executor: Executor | None,
        *,
        seed: int,
        budgets: Mapping[str, int],
        absences: Mapping[str, set[int]],
        resume: bool,
        keep: int | None,
        root: Path,
    ) -> None:
        self.engine, self.objective, self.executor = engine, objective, executor
        self.seed, self.budgets, self.absences = seed, budgets, absences
        self.resume, self.keep, self.root = resume, keep, root
        self.federation = federation = engine.federation
        self.spec, names = federation.objective, federation.sites
        self.histories = {n: History(n, *self.spec.widths) for n in federation.numbers}
        self.trials: dict[str, dict[int, TrialRecord]] = {name: {} for name in names}
        self.spent: dict[str, dict[int, float]] = {name: {} for name in names}
        self.monitors = {
            n: FailureMonitor(n, federation.initial, budgets[n], len(names))
            for n in names
        }
        self.paid = dict.fromkeys(names, 0)
        self.broadcasts: dict[int, Broadcast] = {}
        self.clipped: list[float] = []

    def finish(self, report: Progress) -> SimulationResult:
        # Once glibc has freed a large block, it keeps twice as much for reuse. Until
        # then it gives each batch's memory back, and page faults take up to a fifth of
        # the time.
        torch.empty(_KEPT_BYTES // 2, dtype=torch.uint8)
        done, total, longest = 0, sum(self.budgets.values()), max(self.budgets.values())
        for round_ in [
            *(r for r in self.federation.rounds if r.after <= longest),
            None,
        ]:
            while behind := self.behind(longest if round_ is None else round_.after):
                try:
                    for used in self.run_trials(behind):
                        done += used
                        report(done, total)
                except ExecutorStopped as stop:
                    message = f"the executor can run no more trials: {stop}"
                    raise ObjectiveError(message, self.result()) from stop.__cause__
                for monitor in (self.monitors[each.name] for each in behind):
                    if monitor.is_broken():
                        first = monitor.failures[0]
                        raise monitor.error(self.result()) from first.error
            if round_ is not None:
                self.run_round(round_)
        return self.result()

    def steps_left(self, name: str) -> int:
        return self.budgets[name] * self.spec.full_cost - self.paid[name]

    def remaining(self, name: str) -> int:
        return self.spec.trainings_in(self.steps_left(name), len(self.trials[name]))

    def behind(self, cost: float) -> list[History]:
        """Return the sites that run a trial next, on their way to `cost`.

        As in `Tuner.optimize`, a site goes on while its objective may be broken.
        """
        steps, federation = self.spec.steps_in(cost), self.federation
        # A failure costs more than a screened trial, but a ballot needs all of those.
        due = federation.initial if federation.has_ballots else 0
        active = [
            history
            for name, history in self.histories.items()
            if self.remaining(name)
            and (
                self.paid[name] < steps
                or len(history) < due
                or self.monitors[name].is_in_doubt
            )
        ]
        if self.executor is not None:
            return active
        # The others wait for these, since sites with equally many trials share a batch.
        fewest = min(map(len, active), default=0)
        return [each for each in active if len(each) == fewest]

    def run_trials(self, histories: list[History]) -> Iterator[int]:
        """Run a trial at each site. After each, yield the trainings that it used up."""
        for name, trial in evaluate(
            self.objective, self.executor, self.jobs(histories)
        ):
            before = self.remaining(name)
            self.finish_trial(name, trial)
            self.paid[name] += trial.cost - trial.resumed_at
            self.spent[name][trial.id] = self.paid[name] / self.spec.full_cost
            self.monitors[name].add(trial)
            if self.keep is not None:
                self.remove_surplus(name, self.keep)
            yield before - self.remaining(name)

    def jobs(self, histories: list[History]) -> list[Job]:
        jobs = {}
        for batch in self.batches(histories if self.resume else ()):
            for site, paused in zip(batch, self.engine.resumptions(batch), strict=True):
                if paused is not None:
                    trial = self.trials[site.name][paused].resumed()
                    jobs[site.name] = self.job(site, trial)
        # The others wait for these, so that all share a batch for their next trials.
        if jobs and self.executor is None:
            return list(jobs.values())
        for batch in self.batches(each for each in histories if each.name not in jobs):
            trials = self.engine.suggest(batch, self.broadcasts, resume=self.resume)
            for site, trial in zip(batch, trials, strict=True):
                folder = f"{self.root}/site-{self.federation.numbers[site.name]}"
                trial = trial._replace(directory=f"{folder}/{trial.id}")
                jobs[site.name] = self.job(site, trial)
        return list(jobs.values())

    def job(self, history: History, trial: TrialRecord) -> Job:
        engine, left = self.engine, self.steps_left(history.name) + trial.resumed_at
        decide = partial(should_stop, engine.scheduler, engine.rungs, history, left)
        return Job(history.name, trial, decide)

    def finish_trial(self, name: str, trial: TrialRecord) -> None:
        measurement = trial.measurement(self.engine.rungs)
        self.histories[name].finish(trial.id, trial.x, measurement)
        self.trials[name][trial.id] = trial

    def remove_surplus(self, name: str, keep: int) -> None:
        trials, is_over = self.trials[name], not self.remaining(name)
        surplus = directories.surplus(trials, self.histories[name], keep, is_over)
        for trial in surplus:
            if trials[trial.id].is_paused:
                self.finish_trial(name, trial)
        directories.remove(surplus)

    def run_round(self, round_: Round) -> None:
        number, everyone = round_.number, self.histories.values()
        present = (each for each in everyone if number not in self.absences[each.name])
        batches = map(self.engine.finished, self.batches(present))
        self.broadcasts[number], clipped = round_.simulate(batches, self.seed)
        self.clipped.append(clipped)

    def batches(self, histories: Iterable[History]) -> Iterator[list[History]]:
        """Yield batches of nearly equal size, whose sites have equally many trials."""
        by_count = defaultdict(list)
        for history in histories:
            by_count[len(history)].append(history)
        domain, rounds = self.federation.space.domain, self.federation.rounds
        screened = _SCREENED if domain.points is None else len(domain.points)
        length = rounds[0].shape[1] if rounds else 0
        for count, members in by_count.items():
            numbers = max(_GRAMS * count**2, count * length, screened * domain.dim)
            largest = max(1, min(_MAX_BATCH, _BATCH_NUMBERS // numbers))
            size = math.ceil(len(members) / math.ceil(len(members) / largest))
            for start in range(0, len(members), size):
                yield members[start : start + size]

    def result(self) -> SimulationResult:
        return SimulationResult(
            federation=self.federation,
            trials={
                name: [trial.to_trial() for trial in own.values()]
                for name, own in self.trials.items()
            },
            broadcasts=list(self.broadcasts.values()),
            clipped=self.clipped,
            spent={name: list(own.values()) for name, own in self.spent.items()},
        )
