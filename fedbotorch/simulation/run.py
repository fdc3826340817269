"""The loop of a simulation: rounds and trials in turn."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch

from fedbotorch.errors import ObjectiveError
from fedbotorch.federation import Federation
from fedbotorch.federation.plan import Round
from fedbotorch.messages import Broadcast
from fedbotorch.simulation.batches import Batch, batches
from fedbotorch.simulation.evaluation import Evaluator, ExecutorStopped
from fedbotorch.simulation.result import SimulationResult
from fedbotorch.site import History, Site
from fedbotorch.trial import Trial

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
        self.histories = [History(name, self.plan.sign) for name in self.plan.roster]
        self.trials: dict[str, list[Trial]] = {name: [] for name in federation.sites}
        self.broadcasts: dict[int, Broadcast] = {}
        self.clipped: list[float] = []
        # The first exception of each site whose trials have all raised so far.
        self.first_errors: dict[str, Exception] = {}

    def finish(self, report: Progress) -> SimulationResult:
        done, total, longest = 0, sum(self.budgets.values()), max(self.budgets.values())
        rounds = {each.after: each for each in self.plan.rounds}
        for finished in range(longest):
            try:
                for _ in self.run_trials(finished):
                    done += 1
                    report(done, total)
            except ExecutorStopped as stop:
                message = f"the executor can run no more trials: {stop}"
                raise ObjectiveError(message, result=self.result()) from stop.__cause__
            if finished + 1 == min(self.plan.probation, longest):
                self.stop_if_broken()
            if finished + 1 in rounds:
                self.run_round(rounds[finished + 1])
        return self.result()

    def run_trials(self, number: int) -> Iterator[None]:
        """Run trial `number` at each site that has one, yielding after each."""
        active = (each for each in self.histories if self.budgets[each.name] > number)
        asked = [
            pair
            for batch in self.batches(active)
            for pair in zip(batch.members, self.site.suggest(batch), strict=True)
        ]
        jobs = [(history.name, suggestion.params) for history, suggestion in asked]
        for index, outcome in self.evaluator.outcomes(jobs):
            history, (x, params, source) = asked[index]
            history.finish(number, x, outcome.value)
            trial = Trial(
                id=number,
                params=params,
                value=outcome.value,
                state=outcome.state,
                reason=outcome.reason,
                metadata={"source": source},
            )
            self.trials[history.name].append(trial)
            if outcome.error is None:
                self.first_errors.pop(history.name, None)
            elif number == 0:
                self.first_errors[history.name] = outcome.error
            yield

    def stop_if_broken(self) -> None:
        if self.first_errors:
            name = min(self.first_errors, key=self.plan.numbers.__getitem__)
            reason, cause = self.trials[name][0].reason, self.first_errors[name]
            raise ObjectiveError.from_the_start(name, reason, self.result()) from cause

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
        self.site.receive(Batch(everyone, self.broadcasts), broadcast)

    def batches(self, histories: Iterable[History]) -> Iterator[Batch]:
        return batches(self.plan, histories, self.broadcasts)

    def result(self) -> SimulationResult:
        return SimulationResult(
            federation=self.federation,
            trials=self.trials,
            broadcasts=list(self.broadcasts.values()),
            clipped=self.clipped,
        )
