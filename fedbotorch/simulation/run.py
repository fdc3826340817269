"""The loop of a simulation: rounds and trials in turn."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch

from fedbotorch.errors import ObjectiveError
from fedbotorch.federation import Federation
from fedbotorch.federation.plan import Round
from fedbotorch.messages import Broadcast, SimulatedBroadcast
from fedbotorch.simulation.batches import Batch, batches
from fedbotorch.simulation.evaluation import Evaluator, ExecutorStopped
from fedbotorch.simulation.result import SimulationResult
from fedbotorch.site import History, Site
from fedbotorch.trial import Trial
from fedbotorch.trial.outcome import Watch

Progress = Callable[[int, int], object]


class Simulation:
    """One run. `budgets` and `absences` have an entry for each site's name."""

    def __init__(
        self,
        federation: Federation,
        evaluator: Evaluator,
        *,
        seed: int,
        budgets: Mapping[str, int],
        absences: Mapping[str, set[int]],
    ) -> None:
        self.federation, self.plan = federation, federation.plan
        # On a copy, so that a rehearsal leaves the federation's method open.
        self.site, self.evaluator = Site(copy.copy(federation)), evaluator
        self.seed, self.budgets, self.absences = seed, budgets, absences
        self.goal, names = self.plan.goal, federation.sites
        self.histories = [History(name, *self.goal.widths) for name in self.plan.roster]
        self.trials: dict[str, list[Trial]] = {name: [] for name in names}
        self.watches = {name: Watch(self.goal.full) for name in names}
        self.paid = dict.fromkeys(names, 0)
        self.broadcasts: dict[int, Broadcast] = {}
        self.clipped: list[float] = []

    def finish(self, report: Progress) -> SimulationResult:
        done, total, longest = 0, sum(self.budgets.values()), max(self.budgets.values())
        for round_ in [*(r for r in self.plan.rounds if r.after <= longest), None]:
            while behind := self.behind(longest if round_ is None else round_.after):
                try:
                    for used in self.run_trials(behind):
                        done += used
                        report(done, total)
                except ExecutorStopped as stop:
                    message = f"the executor can run no more trials: {stop}"
                    raise ObjectiveError(message, self.result()) from stop.__cause__
                self.stop_if_broken(behind)
            if round_ is not None:
                self.run_round(round_)
        return self.result()

    def steps_left(self, name: str) -> int:
        return self.budgets[name] * self.goal.full - self.paid[name]

    def remaining(self, name: str) -> int:
        return self.goal.trainings_in(self.steps_left(name), len(self.trials[name]))

    def behind(self, cost: float) -> list[History]:
        """The sites that run a trial next, on their way to `cost`."""
        steps = self.goal.steps_in(cost)
        active = [
            each
            for each in self.histories
            if self.paid[each.name] < steps and self.remaining(each.name)
        ]
        if not self.evaluator.is_serial:
            return active
        # The others wait for these, since sites with equally many trials share a batch.
        fewest = min(map(len, active), default=0)
        return [each for each in active if len(each) == fewest]

    def run_trials(self, histories: Iterable[History]) -> Iterator[int]:
        """Run a trial at each site. After each, yield the trainings that it used up."""
        asked = [
            pair
            for batch in self.batches(histories)
            for pair in zip(batch.members, self.site.suggest(batch), strict=True)
        ]
        jobs = [
            (own.name, params, self.site.course(own, source, self.steps_left(own.name)))
            for own, (_, params, source) in asked
        ]
        for index, outcome in self.evaluator.outcomes(jobs):
            history, (x, params, source) = asked[index]
            name, number = history.name, len(history)
            before = self.remaining(name)
            history.finish(number, x, self.goal.measurement(outcome))
            trial = self.goal.trial(number, params, outcome, {"source": source})
            self.trials[name].append(trial)
            self.paid[name] += self.goal.cost(outcome.paid)
            self.watches[name].add(outcome)
            yield before - self.remaining(name)

    def stop_if_broken(self, histories: Iterable[History]) -> None:
        for name in (each.name for each in histories):
            enough = min(self.plan.probation, self.budgets[name])
            if fault := self.watches[name].first_fault(enough):
                error = ObjectiveError.from_the_start(name, fault.reason, self.result())
                raise error from fault.error

    def run_round(self, round_: Round) -> None:
        number, everyone = round_.number, self.histories
        present = (each for each in everyone if number not in self.absences[each.name])
        inbox = torch.zeros(len(everyone), round_.shape[1], dtype=torch.float64)
        for batch in self.batches(present):
            updates = self.site.updates(batch, number)
            rows = [self.plan.numbers[update.site] for update in updates]
            inbox[rows] = torch.stack([update.vector for update in updates])
        released = round_.release(inbox, self.seed)
        self.clipped.append(released.clipped)
        broadcast = round_.broadcast(released.vectors)
        if self.federation.secure is not None:
            broadcast = SimulatedBroadcast(**vars(broadcast))
        self.broadcasts[number] = broadcast

    def batches(self, histories: Iterable[History]) -> Iterator[Batch]:
        return batches(self.plan, histories, self.broadcasts)

    def result(self) -> SimulationResult:
        return SimulationResult(
            federation=self.federation,
            trials=self.trials,
            broadcasts=list(self.broadcasts.values()),
            clipped=self.clipped,
        )
